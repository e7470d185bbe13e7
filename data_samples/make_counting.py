"""Write the sample tables for group-by, crosstab, ab-test and join. All data is synthetic."""

import csv
import datetime
import random
from pathlib import Path

TABLE_DIRECTORY = Path(__file__).parent / "tables"
COMPANIES = ["Anvil Savings, N.A.", "Blue Heron Loans", "Copper Kettle Credit", "Dynamo Bank"]
COMPANIES += ["Example Servicing, LLC", "Fernway Finance"]
ISSUES = {
    "Mortgage": [
        "Loan modification,collection,foreclosure",
        "Loan modification, collection, foreclosure",
        "Loan servicing, payments, escrow account",
    ],
    "Credit card": ["Billing disputes", "Late fee"],
    "Debt collection": ["Communication tactics"],
    "Student loan": ["Repaying your loan"],
}
NARRATIVES = ["", "", 'I was told "soon", twice.\nNobody called.', "Dear all,\n\nno reply, yet."]


def write_table(name, header, rows):
    TABLE_DIRECTORY.mkdir(exist_ok=True)
    with open(TABLE_DIRECTORY / name, "w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])


def write_complaints(rng):
    header = ["Date received", "Product", "Issue", "Consumer complaint narrative", "Company"]
    header += ["State", "ZIP code", "Timely response?", "Complaint ID"]
    days = [datetime.date(2024, 1, 1) + datetime.timedelta(day) for day in range(60)]
    rows = []
    for serial in range(600):
        day = rng.choices(days, [1 if date.weekday() > 4 else 4 for date in days])[0]
        product = rng.choices(list(ISSUES), [5, 3, 2, 1])[0]
        description_fields = [product, rng.choice(ISSUES[product]), rng.choice(NARRATIVES)]
        company = rng.choices(COMPANIES, [8, 5, 4, 3, 2, 1])[0]
        address = rng.choice([("MA", "02139"), ("CA", "94110"), ("TX", "78701")])
        timely = "No" if rng.random() < (0.2 if product == "Debt collection" else 0.05) else "Yes"
        rows.append([day, *description_fields, company, *address, timely, 9_000_000 + serial])
    write_table("complaints.csv", header, rows)


def write_shop_tables(rng):
    plans = [rng.choice(["basic", "basic", "plus", "team"]) for _ in range(60)]
    regions = [rng.choice(["east", "north", "south", "west"]) for _ in plans]
    accounts = zip((f"{number:04}" for number in range(1, 61)), plans, regions, strict=True)
    write_table("accounts.csv", ["account", "plan", "region"], accounts)
    start = datetime.datetime(2024, 1, 1)
    payments = []
    for serial in range(1, 901):
        time = start + datetime.timedelta(minutes=280 * serial + rng.randrange(280))
        account = f"{4 + int(60 * rng.random() ** 2):04}" if rng.random() < 0.98 else ""
        method = rng.choice(["card", "card", "transfer", "voucher"])
        payments.append([serial, time, account, method, f"{rng.lognormvariate(3.4, 0.8):.2f}"])
    write_table("payments.csv", ["payment", "time", "account", "method", "amount"], payments)


def write_experiment(rng):
    rows = []
    for _ in range(3000):
        page = rng.choice(["control", "new"])
        signed_up = int(rng.random() < (0.10 if page == "control" else 0.13))
        rows.append([page, signed_up, round(rng.lognormvariate(4 + 0.03 * (page == "new"), 0.6))])
    write_table("experiment.csv", ["page", "signed_up", "seconds"], rows)


if __name__ == "__main__":
    for write_sample in (write_complaints, write_shop_tables, write_experiment):
        write_sample(random.Random(6))
