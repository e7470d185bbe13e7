import copy
import math
from typing import Any

import numpy as np
import polars as pl

from foldstat.core.column_names import VALUE, make_internal_name
from foldstat.core.errors import InputError, UsageError
from foldstat.core.frames import sort_by_keys
from foldstat.core.options import Options
from foldstat.engine.result import Result
from foldstat.job import option_types
from foldstat.jobs.base.ranking import Ranking
from foldstat.jobs.base.table import TableJob
from foldstat.jobs.base.text import SUBJECT
from foldstat.mappers.source import Column
from foldstat.passes import Pass, Plan, SinglePassPlan, step
from foldstat.reducers.groups import Floats, Indexes
from foldstat.reducers.incidence import IncidenceMatrix
from foldstat.reducers.top_rows import TopRows, rank_within_key
from foldstat.stats.learning.collaborative_filtering import (
    MAX_DENSE_CELLS,
    SCORE_DECIMALS,
    RatingMatrix,
    predict_scores,
    select_top_scores,
)
lazy from foldstat.charts import primitives as charts

USER = make_internal_name("user")
ITEM = make_internal_name("item")
MAX_PAIRS = 20_000_000_000
_MIN_TASK_COUNT = 8
_SCORE_SCHEMA = pl.Schema({"user": pl.Int64, "item": pl.Int64, "score": pl.Float64})


class Recommend(TableJob[IncidenceMatrix]):
    """What each user would like, from ratings or purchases: collaborative filtering.

    A score is the mean of the user's ratings of the most similar items, weighted by similarity;
    or with --method user, comes from the most similar users. Without ratings it is the sum of the
    similarities. A user who is not in the data gets the items with the highest means.

    Examples:
      foldstat recommend ratings.csv --for 17,42 --top 5
      foldstat recommend orders.csv --user customer --item product --similar-to tea
    """

    result_title = "Recommendations"
    subject = SUBJECT

    def configure_options(self) -> None:
        for name in ("user", "item"):
            self.option(f"--{name}", default=name, metavar="COL", help=f"(default: {name})")
        self.option("--rating", metavar="COL", help="(default: rating, if there is such a column)")
        help_text = "compare items (default) or users"
        self.option(
            "--method",
            affects_state=False,
            choices=["item", "user"],
            default="item",
            help=help_text,
        )
        help_text = "(default: cosine for items, pearson for users; jaccard ignores ratings)"
        self.option(
            "--measure",
            affects_state=False,
            choices=["cosine", "pearson", "jaccard"],
            help=help_text,
        )
        help_text = "only for these users (default: all)"
        self.option(
            "--for",
            affects_state=False,
            dest="users",
            type=option_types.parse_names,
            metavar="A,B",
            help=help_text,
        )
        help_text = "list the items, or users, most like these, in place of recommendations"
        self.option(
            "--similar-to",
            affects_state=False,
            type=option_types.parse_names,
            metavar="A,B",
            help=help_text,
        )
        for flag, default, help_text in (
            ("--neighbours", None, "how many a score draws on (default: 20)"),
            ("--min-common", 1, "compare only pairs with N raters in common (default: 1)"),
            ("--max-list", None, "leave longer lists out of the similarities (default: none)"),
        ):
            self.option(
                flag,
                affects_state=False,
                type=option_types.parse_positive_integer,
                default=default,
                metavar="N",
                help=help_text,
            )
        self.ranking = Ranking(self, "N for each user (default: 10)", default=10)

    def resolve_options(self, options: Options) -> Options:
        rating = options.rating
        if not rating and options.measure != "jaccard":
            has_rating_column = "rating" in map(str.lower, self.reader.get_column_types())
            rating = "rating" if has_rating_column or options.measure else None
        rated_measure = "cosine" if options.method == "item" else "pearson"
        measure = options.measure or (rated_measure if rating else "jaccard")
        return copy.replace(options, rating=rating, measure=measure)

    def validate_options(self) -> None:
        options = self.options
        if options.similar_to and (options.users or options.neighbours):
            raise UsageError("--for and --neighbours do not apply with --similar-to")
        if options.measure == "jaccard" and options.rating:
            raise UsageError("--measure jaccard does not use --rating")

    def columns(self) -> dict[str, Column]:
        columns = {USER: Column(self.options.user, "key"), ITEM: Column(self.options.item, "key")}
        if self.options.rating:
            columns[VALUE] = Column(self.options.rating, "number")
        return columns

    def list_category_columns(self) -> list[str]:
        return [USER, ITEM]

    def prepare(self, block: pl.DataFrame) -> IncidenceMatrix:
        value_column = VALUE if self.options.rating else ""
        return IncidenceMatrix.from_block(block, [USER], [ITEM], value_column)

    def plan(self) -> SinglePassPlan:
        return SinglePassPlan(self.scan(), self.plan_recommendations)

    def plan_recommendations(self, state: IncidenceMatrix) -> Plan[Result]:
        options = self.options
        users, user_ids = _sort_keys(state.groups, state.group_indexes)
        items, item_ids = _sort_keys(state.items, state.item_indexes)
        notes = []
        if state.values is None:
            ratings = np.ones(len(user_ids))
        else:
            rating_sums, rating_counts = state.values.T
            ratings = rating_sums / rating_counts
            if repeated_count := np.count_nonzero(rating_counts > 1):
                notes.append(
                    f"{repeated_count:,} pairs of user and item have several ratings; "
                    "the mean counts."
                )
        if not options.rating:
            notes.append("No ratings were used; --rating names their column.")

        if options.method == "item":
            subjects, subject_ids = items, item_ids
            raters, rater_ids = users, user_ids
        else:
            subjects, subject_ids = users, user_ids
            raters, rater_ids = items, item_ids
        is_capped = np.bincount(rater_ids, minlength=len(raters)) > (options.max_list or np.inf)
        if capped_count := int(is_capped.sum()):
            notes.append(
                f"{capped_count:,} lists longer than --max-list are not in the similarities."
            )
        matrix = RatingMatrix(
            subject=subject_ids,
            rater=rater_ids,
            rating=ratings,
            shape=(len(subjects), len(raters)),
            measure=options.measure,
            min_common=options.min_common,
            similarity_mask=~is_capped[rater_ids],
            candidate_subjects=np.arange(len(subjects)),
        )
        summary = {
            "n": len(user_ids),
            "users": len(users),
            "items": len(items),
            "capped_lists": capped_count,
            "measure": options.measure,
            "mean": ratings.mean() if options.rating and len(user_ids) else None,
        }
        if options.similar_to:
            return Result(summary, notes, similar=self.find_similar_subjects(matrix, subjects))

        is_requested = users.is_in(options.users) if options.users else users.is_not_null()
        scores = yield from self.plan_top_scores(matrix, np.flatnonzero(is_requested))
        if unscored_count := is_requested.sum() - scores["user"].n_unique():
            notes.append(
                f"{unscored_count:,} users have no unrated item with a neighbour, and so no row."
            )
        user_names = users.gather(scores["user"])
        tables = [scores.with_columns(user=user_names, basis=pl.lit("neighbours"))]
        if unknown_users := [name for name in options.users or [] if name not in users]:
            notes.append(
                f"Not in the data, so given the best items overall: {', '.join(unknown_users)}."
            )
            fallback_items = self.select_fallback_items(item_ids, ratings, len(users))
            tables += [fallback_items.with_columns(user=pl.lit(name)) for name in unknown_users]
        table = pl.concat(tables).with_columns(item=pl.lit(items).gather(pl.col("item")))
        table = table.select("user", rank_within_key("user").alias("rank"), pl.exclude("user"))
        return Result(summary, notes, recommendations=table)

    def plan_top_scores(self, matrix: RatingMatrix, user_ids: Indexes) -> Plan[pl.DataFrame]:
        """Return the highest-scoring items of each of `user_ids`.

        Raises UsageError if that would compare more than MAX_PAIRS pairs of subjects.
        """
        if not len(user_ids):
            return pl.DataFrame(schema=_SCORE_SCHEMA)
        subject_ids = user_ids
        if self.options.method == "item":
            subject_ids = matrix.candidate_subjects
            # Only an item that one of `user_ids` has rated can be a neighbour.
            is_requested = np.isin(matrix.rater, user_ids, kind="table")
            rating_counts = np.bincount(matrix.subject[is_requested])
            matrix = matrix.replace(candidate_subjects=np.flatnonzero(rating_counts))
        candidate_count = len(matrix.candidate_subjects)
        if len(subject_ids) * candidate_count > MAX_PAIRS:
            raise UsageError(
                f"this would compare more pairs than the limit of {MAX_PAIRS:,}; "
                "name some users with --for, or try the other --method"
            )
        subjects_per_task = math.ceil(len(subject_ids) / _MIN_TASK_COUNT)
        block_size = max(1, min(MAX_DENSE_CELLS // candidate_count, subjects_per_task))
        frames = list(pl.DataFrame({"subject": subject_ids}).iter_slices(block_size))
        blocks = self.context.store_blocks(frames)
        top_scores: TopRows = yield self.score_subjects(matrix, user_ids).over(blocks)
        return top_scores.rows

    @step
    def score_subjects(self, matrix: RatingMatrix, user_ids: Indexes) -> Pass:
        """Return the pass that scores blocks of subjects, and keeps each user's top scores.

        A block lists items to score for all of `user_ids`, or users to score for all items.
        """
        options = self.options
        is_item_based = options.method == "item"
        neighbour_count = options.neighbours or 20
        means = np.zeros(matrix.shape[0])
        if options.rating and not is_item_based:
            means = np.bincount(matrix.subject, matrix.rating) / np.bincount(matrix.subject)
        by_rater = matrix.build_sparse_matrix(matrix.rating - means[matrix.subject]).T.tocsr()
        if is_item_based:
            by_rater = by_rater[user_ids]

        def prepare(block: pl.DataFrame) -> TopRows:
            subject_ids = block["subject"].to_numpy()
            frames = [pl.DataFrame(schema=_SCORE_SCHEMA)]
            for offset, scores in predict_scores(matrix, subject_ids, by_rater, neighbour_count):
                scores = (scores + means[subject_ids]).round(SCORE_DECIMALS - 2)
                if is_item_based:
                    rows, columns, values = select_top_scores(scores, options.top)
                    frame_columns = [user_ids[offset + rows], subject_ids[columns], values]
                else:
                    rows, columns, values = select_top_scores(scores.T, options.top)
                    frame_columns = [subject_ids[rows], offset + columns, values]
                frames.append(pl.DataFrame(frame_columns, _SCORE_SCHEMA))
            return TopRows.from_block(pl.concat(frames), "user", "score", options.top)

        return Pass(prepare, ["subject"])

    def select_fallback_items(
        self, item_ids: Indexes, ratings: Floats, user_count: int
    ) -> pl.DataFrame:
        """Return the top items by mean rating; or without ratings, by their share of the users."""
        rating_counts = np.bincount(item_ids)
        denominators = rating_counts if self.options.rating else user_count
        means = (np.bincount(item_ids, ratings) / denominators).round(SCORE_DECIMALS - 2)
        top_scores = select_top_scores(means[None], self.options.top)
        basis = "item mean" if self.options.rating else "popularity"
        table = pl.DataFrame(top_scores, _SCORE_SCHEMA, orient="col")
        return table.with_columns(basis=pl.lit(basis))

    def find_similar_subjects(self, matrix: RatingMatrix, subjects: pl.Series) -> pl.DataFrame:
        """Return the subjects that are most similar to each name in `--similar-to`.

        Raises InputError if a name is not in `subjects`.
        """
        subject_type = self.options.method
        requested_names = self.options.similar_to
        if unknown_names := [name for name in requested_names if name not in subjects]:
            raise InputError(f"--similar-to: there is no {subject_type} {unknown_names[0]!r}")
        subject_ids = np.array([subjects.index_of(name) for name in requested_names])
        similarities, common_counts = matrix.compute_similarities(subject_ids)
        rows, other_ids, values = select_top_scores(similarities, self.options.top)
        return pl.DataFrame(
            {
                subject_type: subjects.gather(subject_ids[rows]),
                "other": subjects.gather(other_ids),
                "common": common_counts[rows, other_ids].astype(int),
                "similarity": values,
            }
        )

    def chart(self, result: Result) -> Any:
        if self.options.similar_to:
            keys = [self.options.method, "other"]
            axis_title = f"Similarity ({self.options.measure})"
            return charts.build_ranked_bar_chart(
                result.table, keys, "similarity", "Most alike", axis_title
            )
        return charts.build_ranked_bar_chart(
            result.table, ["user", "item"], "score", "Recommendations", "Score"
        )


def _sort_keys(keys: pl.DataFrame, codes: Indexes) -> tuple[pl.Series, Indexes]:
    """Return `keys` sorted and as text, and `codes` remapped to that order, which breaks ties."""
    sorted_keys = sort_by_keys(keys.with_row_index(), keys.columns)
    sorted_codes = np.argsort(sorted_keys["index"].to_numpy())[codes]
    return sorted_keys.to_series(1).cast(pl.String), sorted_codes


if __name__ == "__main__":
    Recommend.run()
