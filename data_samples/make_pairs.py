"""Write the synthetic samples of committee transactions, baskets, ratings and messages."""

import datetime
import json
import random

from make_public import COMMITTEES, generate_word, write_lines

GROCERIES = ["bread", "milk", "eggs", "butter", "jam", "tea", "rice", "beans", "apples", "soap"]
ASSOCIATED_ITEMS = {"jam": "bread", "butter": "bread", "tea": "milk", "beans": "rice"}
TOPICS = {
    "sport": "match goal team coach season #final #matchday",
    "weather": "rain wind cloud sunny forecast #storm #heatwave",
    "food": "soup bread recipe oven spice #dinner #baking",
}
STOP_WORDS = "the a and of is today this very"
LEXICON = [
    ("great", "strong", "positive", "joy"),
    ("fine", "weak", "positive", "joy"),
    ("dull", "weak", "negative", "sadness"),
    ("awful", "strong", "negative", "anger"),
]


def write_transactions(rng):
    names = {committee[0]: committee[1] for committee in COMMITTEES}
    candidates = {committee[0]: committee[4] for committee in COMMITTEES if committee[2] == "P"}
    givers = [committee[0] for committee in COMMITTEES if committee[2] in "BU"]
    joint_committee = next(committee[0] for committee in COMMITTEES if committee[2] == "J")
    # As in the real files, some recipients are missing from the list of committees.
    unlisted_names = {
        f"C009001{number:02}": f"{generate_word(rng)} FOR CONGRESS" for number in range(30)
    }
    names |= unlisted_names
    rows = []

    def add_record(filer, transaction_type, other_id, name, amount):
        day = datetime.date(2024, 1, 1) + datetime.timedelta(rng.randrange(300))
        memo = "X" if transaction_type == "15J" else ""
        rows.append(
            f"{filer}|N|Q3|P2024|2024101591000{len(rows):05}|{transaction_type}|"
            f"{'COM' if other_id else 'IND'}|{name}|EXAMPLETON|OH|43215|||{day:%m%d%Y}|{amount}|"
            f"{other_id}|SB23.{len(rows)}|1800001|{memo}||41015202410000{len(rows):05}".split("|")
        )

    for _ in range(150):
        giver = rng.choice(givers)
        amount = 500 * rng.randrange(1, 11)
        recipient = rng.choice([*candidates] * 5 + [*unlisted_names])
        add_record(
            giver, rng.choices(["24K", "24Z"], [15, 1])[0], recipient, names[recipient], amount
        )
        if recipient in candidates:  # The recipient reports the same payment.
            add_record(recipient, "18K", giver, names[giver], amount)
    for recipient, candidate in candidates.items():
        shares = [50 * rng.randrange(1, 60) for _ in range(20)]
        for share in shares:
            add_record(recipient, "15J", "", f"{generate_word(rng)}, {generate_word(rng)}", share)
        add_record(joint_committee, "24G", recipient, names[recipient], sum(shares))
        add_record(recipient, "18G", joint_committee, names[joint_committee], sum(shares))
        add_record(recipient, "22Z", givers[1], names[givers[1]], 500)
        add_record(givers[1], "17R", recipient, names[recipient], 500)
        for transaction_type in ("24E", "24A"):
            add_record(rng.choice(givers), transaction_type, candidate, "EXAMPLE MEDIA", 9000)
    write_lines("fec/itoth.txt", map("|".join, rows))
    candidate_ids = candidates | {candidate: candidate for candidate in candidates.values()}
    subset = [
        row for row in rows if row[5] in ("24K", "24Z", "24E", "24A") and row[15] in candidate_ids
    ]
    write_lines(
        "fec/itpas2.txt",
        ("|".join([*row[:16], candidate_ids[row[15]], *row[16:]]) for row in subset),
    )


def write_baskets(rng):
    lines = []
    for _ in range(2000):
        items = rng.choices(GROCERIES, range(12, 2, -1), k=rng.randrange(1, 5))
        items += [
            ASSOCIATED_ITEMS[item]
            for item in items
            if item in ASSOCIATED_ITEMS and rng.random() < 0.6
        ]
        lines.append(",".join(dict.fromkeys(items)))
    write_lines("sets/baskets.txt", lines)


def write_ratings(rng):
    films = {f"film{number:02}": rng.uniform(-1, 1) for number in range(30)}
    lines = ["user,item,rating"]
    for user in range(200):
        preference = rng.uniform(-1.5, 1.5)
        for film in rng.sample([*films], rng.randrange(3, 20)):
            rating = round(3.2 + preference * films[film] + rng.gauss(0, 0.7))
            lines.append(f"user{user:03},{film},{min(5, max(1, rating))}")
    write_lines("sets/ratings.csv", lines)


def write_messages(rng):
    lines = []
    for number in range(500):
        topic = rng.choice([*TOPICS])
        words = rng.choices(STOP_WORDS.split(), k=3) + rng.choices(TOPICS[topic].split(), k=2)
        words += rng.choices(" ".join(TOPICS.values()).split(), k=2)
        sentiment_weights = [1, 1, 3, 3] if topic == "weather" else [3, 3, 1, 1]
        words += [entry[0] for entry in rng.choices(LEXICON, sentiment_weights, k=rng.randrange(3))]
        rng.shuffle(words)
        text = " ".join(words).capitalize() + rng.choice(["", "", "!", " :)", " :("])
        message = {"id": number, "topic": topic} | ({} if number % 50 == 49 else {"text": text})
        lines.append(json.dumps(message))
    write_lines("text/messages.jsonl", lines)
    write_lines("text/stop_words.txt", STOP_WORDS.split())
    write_lines(
        "text/lexicon.csv", ["word,strength,polarity", *(",".join(entry[:3]) for entry in LEXICON)]
    )
    write_lines(
        "text/emotions.csv", ["word,emotion", *(f"{entry[0]},{entry[3]}" for entry in LEXICON)]
    )


if __name__ == "__main__":
    generator = random.Random(2024)
    for write_sample in (write_transactions, write_baskets, write_ratings, write_messages):
        write_sample(generator)
