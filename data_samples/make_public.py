"""Write the samples in the FEC's, Medicare's and BRFSS's formats. All records are synthetic."""

import csv
import datetime
import gzip
import math
import random
from pathlib import Path

SAMPLE_DIRECTORY = Path(__file__).parent
ADDRESSES = [("MA", "02139"), ("NJ", "07030"), ("CA", "94110"), ("TX", "78701"), ("OH", "43215")]
SYLLABLES = ["BRIN", "DOV", "KEL", "MOR", "NAX", "PEL", "QUIN", "ROZ", "TAV", "VEX", "WIB", "ZAN"]
EMPLOYERS = ["ACME ANVILS", "BLUE HERON LABS", "COPPER KETTLE CO", "DELTA DYNAMO", "RETIRED"]
EMPLOYERS += ["SELF-EMPLOYED", "N/A"]
OCCUPATIONS = ["ENGINEER", "NURSE", "TEACHER", "ATTORNEY", "RETIRED"]
COMMITTEES = [  # ID, name, designation, party, candidate.
    ("C00900001", "VEXMOR FOR SENATE", "P", "DEM", "S4ZZ00001"),
    ("C00900002", "FRIENDS OF TAVKEL", "P", "", "H4ZZ00002"),
    ("C00900003", "EXAMPLE STATE PARTY", "U", "REP", "H4ZZ00002"),
    ("C00900004", "ANVIL MAKERS PAC", "B", "", ""),
    ("C00900005", "EXAMPLE VICTORY FUND", "J", "", ""),
    ("C00900006", "KETTLE WORKERS PAC", "B", "", ""),
    ("C00900007", "DYNAMO EMPLOYEES PAC", "B", "", ""),
]
BRFSS_RECORD_LENGTHS = {2015: 2155, 2016: 2032, 2017: 2209}
CANDIDATES = [("S4ZZ00001", "VEXMOR, PELROZ", "DEM"), ("H4ZZ00002", "TAVKEL, WIBZAN", "REP")]


def generate_word(rng):
    return "".join(rng.sample(SYLLABLES, 2))


def write_lines(name, lines):
    path = SAMPLE_DIRECTORY / name
    path.parent.mkdir(exist_ok=True)
    data = "".join(f"{line}\n" for line in lines).encode()
    path.write_bytes(gzip.compress(data, mtime=0) if name.endswith(".gz") else data)


def write_fec_files(rng):
    donors = [
        (
            f"{generate_word(rng)}, {generate_word(rng)}",
            *rng.choice(ADDRESSES),
            rng.choice(EMPLOYERS),
            rng.choice(OCCUPATIONS),
        )
        for _ in range(120)
    ]
    rows = []
    for serial in range(900):
        name, state, zip_code, employer, occupation = donors[int(120 * rng.random() ** 2)]
        transaction_type = rng.choices(
            ["15", "15E", "22Y", "24T", "15C", "10"], [50, 30, 4, 10, 1, 2]
        )[0]
        if transaction_type == "22Y":
            employer = occupation = ""
        day = datetime.date(2024, 1, 1) + datetime.timedelta(int(300 * rng.random() ** 0.7))
        filer = "C00401224" if transaction_type == "24T" else rng.choice(COMMITTEES)[0]
        amount = 5 * round(rng.lognormvariate(4, 1.3)) + 5
        rows.append(
            f"{filer}|N|Q3|P2024|2024101590000{serial:05}|{transaction_type}|IND|{name}|"
            f"EXAMPLETON|{state}|{zip_code}{rng.choice(['', '1234'])}|{employer}|{occupation}|"
            f"{day:%m%d%Y}|{amount}||SA11.{serial}|1800000|||41015202400000{serial:05}"
        )
    write_lines("fec/itcont.txt", rows)
    write_lines(
        "fec/cm.txt",
        (
            f"{filer}|{name}|TREASURER, A|1 MAIN ST||EXAMPLETON|ZZ|00000|"
            f"{designation}|Q|{party}|Q|||{candidate_id}"
            for filer, name, designation, party, candidate_id in COMMITTEES
        ),
    )
    write_lines(
        "fec/cn.txt",
        (
            f"{candidate_id}|{name}|{party}|2024|ZZ|{candidate_id[0]}|00|C|C||||||"
            for candidate_id, name, party in CANDIDATES
        ),
    )
    write_lines(
        "fec/webk.txt",
        (
            f"{filer}|{name}|Q|{designation}|Q|0|0|{60_000 + 15_000 * index}{'|0' * 18}|10152024"
            for index, (filer, name, designation, _, _) in enumerate(COMMITTEES)
        ),
    )


def write_medicare_file(rng):
    header = (
        "Rndrng_NPI Rndrng_Prvdr_Last_Org_Name Rndrng_Prvdr_First_Name Rndrng_Prvdr_City "
        "Rndrng_Prvdr_State_Abrvtn Rndrng_Prvdr_Zip5 Rndrng_Prvdr_Cntry Rndrng_Prvdr_Type "
        "HCPCS_Cd HCPCS_Desc Place_Of_Srvc Tot_Benes Tot_Srvcs Avg_Sbmtd_Chrg Avg_Mdcr_Alowd_Amt "
        "Avg_Mdcr_Pymt_Amt Avg_Mdcr_Stdzd_Amt"
    )
    (SAMPLE_DIRECTORY / "medicare").mkdir(exist_ok=True)
    with open(SAMPLE_DIRECTORY / "medicare" / "services_2023.csv", "w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header.split())
        for provider in range(200):
            provider_fields = [
                9_000_000_000 + provider,
                generate_word(rng).title(),
                generate_word(rng).title(),
                "Exampleton",
            ]
            address_index = rng.randrange(len(ADDRESSES))
            provider_type = rng.choice(["Cardiology", "Dermatology", "Family Practice", "Podiatry"])
            for code in rng.sample(range(1, 7), 3):
                standardized = 22 * code * rng.lognormvariate(0, 0.12)
                paid = standardized * (1.2 - 0.08 * address_index)
                service_count = rng.randrange(12, 400)
                amounts = [paid * rng.uniform(2, 4), paid * 1.27, paid, standardized]
                service = [f"X000{code}", f"Made-up service, level {code}", rng.choice("OOF")]
                counts = [max(11, service_count // 2), service_count]
                location_fields = [*ADDRESSES[address_index], "US", provider_type]
                writer.writerow(
                    [
                        *provider_fields,
                        *location_fields,
                        *service,
                        *counts,
                        *(round(amount, 7) for amount in amounts),
                    ]
                )


def write_brfss_file(rng, year):
    with open(SAMPLE_DIRECTORY.parent / "mappers" / "brfss" / "positions.csv") as file:
        positions = next(row for row in csv.DictReader(file) if row["year"] == str(year))
    lines = []
    for serial in range(2400):
        state = [2, 10, 11, 15][serial % 4]
        education = rng.choice([2, 3, 4, 4, 5, 5, 6, 6])
        age = rng.randrange(18, 81)
        income = min(8, max(1, round(education + rng.gauss(0.8, 1.8))))
        bmi = rng.lognormvariate(3.39 - 0.01 * income - 0.003 * state + 0.006 * (year - 2016), 0.19)
        is_diabetic = rng.random() < 1 / (1 + math.exp(7 - 0.1 * bmi - 0.04 * age))
        health = round(2.8 - 0.13 * income - 0.1 * education + 0.035 * bmi + rng.gauss(0, 1))
        values = {
            "state": state,
            "interview_year": year,
            "interview_month": rng.randrange(1, 13),
            "psu": year * 10**6 + serial // 4 + 1,
            "stratum": state * 1000 + rng.choice([11, 12, 21]),
            "weight": f"{rng.lognormvariate(5, 0.6):.6f}",
            "genhlth": min(5, max(1, health)),
            "education": education,
            "income": income if rng.random() < 0.9 else 99,
            "bmi": round(bmi * 100) if rng.random() < 0.94 else "",
            "diabetes": 1 if is_diabetic else 3,
            "sex": rng.choice([1, 2]),
            "race": rng.choice([1, 1, 1, 2, 4, 8]),
            "age": age,
            "age_group": max(1, min(13, age // 5 - 3)),
            "smoker": rng.choice([1, 2, 3, 4, 4, 4]),
            "exercise": rng.choice([1, 1, 2]),
        }
        line = [" "] * BRFSS_RECORD_LENGTHS[year]
        for name, value in values.items():
            start, width = map(int, positions[name].split("+"))
            cell = str(value).rjust(width, "0" if value else " ")
            line[start - 1 : start - 1 + width] = cell[:width]
        lines.append("".join(line))
    write_lines(f"brfss/LLCP{year}.ASC.gz", lines)


if __name__ == "__main__":
    generator = random.Random(2024)
    write_fec_files(generator)
    write_medicare_file(generator)
    for survey_year in (2015, 2016, 2017):
        write_brfss_file(generator, survey_year)
