"""Write the samples for clustering and prediction: synthetic fruit data and model scores.

The saved models in models/ are not rewritten: they test that older files still load.
"""

import csv
import math
import random
from pathlib import Path

TABLE_DIRECTORY = Path(__file__).parent / "tables"
VARIETIES = {"amber": (6.0, 7.0, 11.0), "blush": (7.5, 6.5, 14.0), "comet": (8.5, 9.0, 12.0)}
SOILS = {"clay": -4, "loam": 9, "sand": 0}


def write_table(name, header, rows):
    with open(TABLE_DIRECTORY / name, "w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header.split(","), *rows])


def main():
    rng = random.Random(7)
    fruit = []
    scores = []
    for number in range(1, 1201):
        variety = rng.choice(list(VARIETIES))
        soil = rng.choice(list(SOILS))
        width, height, sugar = (round(rng.gauss(mean, 0.7), 3) for mean in VARIETIES[variety])
        grams = round(0.45 * width**2 * height + SOILS[soil] + rng.gauss(0, 8), 2)
        probability = 1 / (1 + math.exp(18 - 1.4 * sugar))
        sold = int(rng.random() < probability)
        orchard = f"orchard {'ABCDEFGH'[(number + len(variety) * int(width)) % 8]}"
        fruit.append([number, orchard, soil, variety, width, height, sugar, grams, sold])
        prediction = round(0.45 * width**2 * height, 2)
        scores.append([soil, sold, round(probability, 3), grams, prediction])
    fruit[40][6] = ""
    write_table("fruit.csv", "number,orchard,soil,variety,width,height,sugar,grams,sold", fruit)
    write_table("fruit_scores.csv", "soil,sold,chance,grams,prediction", scores)
    new_rows = [["loam", 6.1, 7.2, 10.8], ["peat", 8.4, 9.1, 12.2], ["sand", 7.4, "", 14.1]]
    write_table("fruit_new.csv", "soil,width,height,sugar", [*new_rows, ["clay", 7.6, 6.4, 13.9]])


if __name__ == "__main__":
    main()
