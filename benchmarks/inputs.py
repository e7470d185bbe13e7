"""Generate the synthetic inputs. Those of the default suites total under 8 GB at scale 1."""

import gzip
import shutil
import sys
import zipfile
import zlib
from pathlib import Path

import numpy as np
import polars as pl

BRFSS_SAMPLE = Path(__file__).resolve().parents[1] / "data_samples/brfss/LLCP2016.ASC.gz"
SYLLABLES = ["ka", "lo", "mi", "nu", "pe", "ra", "so", "tu", "va", "ze"]
FEC_DIALECT = {"header": False, "separator": "|", "quote_style": "never"}
SHOP_COUNT = 20_000
SERIES_LENGTH = 120


def format_words(numbers, prefix=""):
    """Map each integer below 1,000,003 to a distinct word."""
    digits = pl.Series(numbers * 7919 % 1_000_003).cast(pl.String)
    return prefix + digits.str.replace_many(list("0123456789"), SYLLABLES)


def select_words(indices, prefix=""):
    """Equal to `format_words`, but faster where `indices` has few distinct values."""
    return format_words(np.arange(indices.max() + 1), prefix).gather(indices)


def select_labels(indices, *labels):
    return pl.Series(labels).gather(indices % len(labels))


class InputGenerator:
    """Writes one input, whose content depends only on `name`, `scale` and `seed`."""

    def __init__(self, directory, name, scale, seed):
        self.directory = directory
        self.name = name
        self.scale = scale
        self.seed = seed
        self.random = np.random.default_rng([seed, zlib.crc32(name.encode())])

    def write_input(self):
        """Call the method for `name`: `write_sales` for `sales.csv`."""
        partial_path = self.directory / f"{self.name}.partial"
        shutil.rmtree(partial_path, ignore_errors=True)
        getattr(self, f"write_{self.name.partition('.')[0].lower()}")(partial_path)
        partial_path.rename(self.directory / self.name)

    def scale_count(self, count):
        return max(1, round(count * self.scale))

    def generate_frames(self, row_count, make_columns, chunk_size=250_000):
        for start in range(0, row_count, chunk_size):
            yield pl.DataFrame(make_columns(np.arange(start, min(row_count, start + chunk_size))))

    def write_csv(self, path, row_count, make_columns, header=True, chunk_size=250_000, **dialect):
        with path.open("wb") as file:
            for index, frame in enumerate(
                self.generate_frames(row_count, make_columns, chunk_size)
            ):
                frame.write_csv(file, include_header=header and index == 0, **dialect)

    def draw_skewed(self, count, limit):
        """Draw `count` log-uniform integers below `limit`."""
        return (np.exp(self.random.random(count) * np.log(limit)) - 1).astype(np.int64)

    def draw_words(self, count, vocabulary_size, prefix=""):
        return select_words(self.draw_skewed(count, vocabulary_size), prefix)

    def draw_amounts(self, count):
        return self.random.lognormal(3, 1, count).round(2)

    def draw_sentences(self, count, word_count, vocabulary_size, separator):
        words = self.draw_words(count * word_count, vocabulary_size)
        return words.reshape((count, word_count)).arr.join(separator)

    def make_gift_columns(self, index):
        count = len(index)
        donor = self.random.integers(0, min(900_000, self.scale_count(900_000)), count)
        kind = self.random.choice(4, count, p=[0.4, 0.45, 0.13, 0.02])
        return dict.fromkeys(map(str, range(21)), None) | {
            "0": "C" + pl.Series(10**7 + index // 900).cast(pl.String),
            "4": 202410150000000000 + index,
            "5": select_labels(kind, "15", "15E", "24T", "22Y"),
            "7": format_words(donor, "DONOR, ").str.to_uppercase(),
            "8": select_words(donor % 5000).str.to_uppercase(),
            "9": "NY",
            "10": 100000000 + donor * 613,
            "11": self.draw_words(count, 50_000, "FIRM OF ").str.to_uppercase(),
            "12": "CONSULTANT",
            "13": "10152024",
            "14": self.draw_amounts(count).astype(np.int64) + 1,
            "19": "EARMARKED THROUGH A CONDUIT",
            "20": 4101520240000000000 + index,
        }

    def write_gifts(self, path):
        self.write_csv(path, self.scale_count(4.5e6), self.make_gift_columns, **FEC_DIALECT)

    def write_small_gifts(self, path):
        self.write_csv(path, 2000, self.make_gift_columns, **FEC_DIALECT)

    def write_zipped_gifts(self, path):
        source_path = self.directory / "gifts.txt"
        if not source_path.exists():
            InputGenerator(self.directory, source_path.name, self.scale, self.seed).write_input()
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=3) as archive:
            archive.write(source_path, "itcont.txt")

    def write_medicare_2023(self, path):
        def make_columns(index):
            count = len(index)
            provider = index // 9
            code = self.draw_skewed(count, 5000)
            # The seventh decimal prevents ties when a payment is rounded to cents.
            payment = (self.random.lognormal(4, 1, count).round(6) + 1e-7).round(7)
            services = self.random.integers(11, 400, count)
            provider_columns = {
                "Last_Org_Name": format_words(provider),
                "First_Name": select_words(provider % 3000),
                "MI": "Q",
                "Crdntls": select_labels(provider, "M.D.", "MD, PHD", "D.O."),
                "Ent_Cd": "I",
                "St1": select_words(provider % 9000, "100 ") + " Street",
                "St2": select_labels(provider, None, None, "Suite 2, East"),
                "City": select_words(provider % 5000),
                "State_Abrvtn": "NY",
                "State_FIPS": 36,
                "Zip5": 10_000 + provider * 613 % 89_000,
                "RUCA": 1,
                "RUCA_Desc": "Made-up area: primary flow within a city of 50,000 and greater",
                "Cntry": "US",
                "Type": select_labels(provider, "Cardiology", "Family Practice", "Podiatry"),
                "Mdcr_Prtcptg_Ind": "Y",
            }
            return {
                "Rndrng_NPI": 9_000_000_000 + provider,
                **{f"Rndrng_Prvdr_{name}": value for name, value in provider_columns.items()},
                "HCPCS_Cd": "X" + pl.Series(1000 + code).cast(pl.String),
                "HCPCS_Desc": select_words(code, "Made-up service, 30 minutes, type "),
                "HCPCS_Drug_Ind": "N",
                "Place_Of_Srvc": select_labels(index, "O", "O", "F"),
                "Tot_Benes": services // 2 + 6,
                "Tot_Srvcs": services,
                "Tot_Bene_Day_Srvcs": services,
                "Avg_Sbmtd_Chrg": (payment * 3.1).round(7),
                "Avg_Mdcr_Alowd_Amt": (payment * 1.27).round(7),
                "Avg_Mdcr_Pymt_Amt": payment,
                "Avg_Mdcr_Stdzd_Amt": (payment * 0.97).round(7),
            }

        self.write_csv(path, self.scale_count(3.2e6), make_columns)

    def write_llcp2016(self, path):
        records = gzip.decompress(BRFSS_SAMPLE.read_bytes())
        with path.open("wb") as file:
            for _ in range(self.scale_count(1.5e9 / len(records))):
                file.write(records)

    def make_sale_columns(self, index):
        count = len(index)
        return {
            "ticket": select_words(index // 1000, "t") + pl.Series(index % 1000).cast(pl.String),
            "shop": self.draw_words(count, SHOP_COUNT, "shop "),
            "aisle": self.draw_words(count, 30),
            "paid_by": select_labels(self.random.integers(0, 3, count), "card", "cash", "phone"),
            "town": self.draw_words(count, 2000, "Évry-"),
            "amount": self.draw_amounts(count),
            "tip": pl.Series(self.draw_amounts(count))
            .cast(pl.String)
            .set(pl.Series(self.random.random(count) < 0.2), "NA"),
            "day": np.datetime64("2024-01-01") + self.random.integers(0, 366, count),
        }

    def write_sales(self, path):
        self.write_csv(path, self.scale_count(9.2e6), self.make_sale_columns)

    def write_quoted_sales(self, path):
        row_count = self.scale_count(7.9e6)
        self.write_csv(path, row_count, self.make_sale_columns, quote_style="non_numeric")

    def write_json_sales(self, path):
        with path.open("wb") as file:
            for frame in self.generate_frames(self.scale_count(3e6), self.make_sale_columns):
                frame.write_ndjson(file)

    def write_parquet_sales(self, path):
        """As CSV, these rows would take about 1 GB."""

        def make_columns(index):
            shop_id = self.draw_skewed(len(index), SHOP_COUNT).astype(np.int32)
            return {"shop_id": shop_id, "amount": self.draw_amounts(len(index))}

        shops = pl.lit(format_words(np.arange(SHOP_COUNT), "shop "))
        frames = self.generate_frames(self.scale_count(36e6), make_columns)
        rows = pl.concat(frame.with_columns(shop=shops.gather("shop_id")) for frame in frames)
        rows.write_parquet(path)

    def write_small_files(self, path):
        path.mkdir()
        row_count = 100 * self.scale_count(5000)
        rows = pl.DataFrame(self.make_sale_columns(np.arange(row_count)))
        for index, frame in enumerate(rows.iter_slices(100)):
            frame.write_csv(path / f"{index:05}.csv")

    def write_shops(self, path):
        index = np.arange(SHOP_COUNT)
        pl.DataFrame({"shop": format_words(index, "shop "), "area": index % 97}).write_csv(path)

    def write_readings(self, path):
        def make_columns(index):
            sensor = select_words(self.random.integers(0, 10_000, len(index)))
            values = {name: self.random.lognormal(3, 1, len(index)) for name in ("value", "x", "y")}
            return {"sensor": sensor} | values

        self.write_csv(path, self.scale_count(11.3e6), make_columns, line_terminator="\r\n")

    def write_long_rows(self, path):
        def make_columns(index):
            count = len(index)
            note = self.draw_sentences(count, 400, 999, ", ") + '\nand a "second" line'
            shop = select_words(index % 50)
            return {"shop": shop, "note": note, "amount": self.draw_amounts(count)}

        self.write_csv(path, self.scale_count(1.6e5), make_columns, chunk_size=5000)

    def write_texts(self, path):
        def make_columns(index):
            text = self.draw_sentences(len(index), 30, 40_000, " ")
            return {"topic": select_words(index % 5), "text": text}

        self.write_csv(path, self.scale_count(4e5), make_columns, chunk_size=50_000)

    def write_baskets(self, path):
        def make_columns(index):
            # Independent items give no rule, so some baskets get items that go together.
            extras = self.random.choice(
                ["", ",bread", ",bread,butter"], len(index), p=[0.9, 0.03, 0.07]
            )
            return {"items": self.draw_sentences(len(index), 6, 300, ",") + pl.Series(extras)}

        self.write_csv(path, self.scale_count(5e5), make_columns, header=False, quote_style="never")

    def write_measures(self, path):
        def make_columns(index):
            count = len(index)
            x = self.random.normal(size=(count, 10))
            x[:, :3] += 4 * (index[:, None] % 4 == np.arange(3))
            linear = x @ np.linspace(-0.2, 0.25, 10)
            return {
                "y": (linear + self.random.normal(size=count)).round(4),
                "yes": (self.random.random(count) < 1 / (1 + np.exp(-linear))).astype(int),
                "count": self.random.poisson(np.exp(linear)),
            } | {f"x{column}": x[:, column].round(4) for column in range(10)}

        self.write_csv(path, self.scale_count(4e6), make_columns)

    def write_series(self, path):
        def make_columns(index):
            steps = self.random.normal(size=(len(index) // SERIES_LENGTH, SERIES_LENGTH))
            level = 200 + steps.cumsum(axis=1).ravel() + 9 * np.sin(index * np.pi / 6)
            month = (np.datetime64("2010-01") + index % SERIES_LENGTH).astype("datetime64[D]")
            return {"series": index // SERIES_LENGTH, "month": month, "y": level.round(3)}

        row_count = self.scale_count(50) * SERIES_LENGTH
        self.write_csv(path, row_count, make_columns, chunk_size=row_count)


if __name__ == "__main__":
    directory, name, scale, seed = sys.argv[1:]
    InputGenerator(Path(directory), name, float(scale), int(seed)).write_input()
