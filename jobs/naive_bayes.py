from typing import Any

import numpy as np
import polars as pl

from foldstat.core.column_names import make_internal_name
from foldstat.core.errors import InputError, UsageError
from foldstat.core.frames import sort_by_keys
from foldstat.engine.result import Result
from foldstat.job import option_types
from foldstat.jobs.base.grouping import Grouping
from foldstat.jobs.base.options import add_save_option
from foldstat.jobs.base.table import is_missing_key
from foldstat.jobs.base.text import TermJob
from foldstat.mappers.source import Column
from foldstat.models.naive_bayes import NaiveBayesModel
from foldstat.passes import JobPlan, Pass, Plan, step
from foldstat.reducers.keyed_sums import KeyedSums
from foldstat.stats.tables.ranking import compute_quotient
from foldstat.stats.text.tokeniser import COUNT, MESSAGE, TERM
lazy from foldstat.charts import primitives as charts

CLASS = make_internal_name("class")
MAX_CLASSES = 1000
MAX_COUNTS = 50_000_000  # The maximum size of the class-by-term count matrix.


class NaiveBayes(TermJob[dict[str, Any]]):
    """Learn to tell classes of texts or receipts apart by their terms: multinomial naive Bayes.

    Examples:
      foldstat naive-bayes mail.csv --target folder --of body --save model.json
      foldstat naive-bayes receipts.csv --target trip --of product --items --by visit \\
          --test later.csv
    """

    result_title = "Naive Bayes classifier"
    survey_alternative = "glm"

    def configure_options(self) -> None:
        self.option("--target", required=True, metavar="COL", help="the column of classes")
        self.add_term_options()
        self.grouping = Grouping(
            self, help="rows with the same values here are one document, such as a visit"
        )
        help_text = "added to each count; 0 keeps only terms that every class used (default: 1)"
        self.option(
            "--alpha",
            affects_state=False,
            type=option_types.parse_number,
            default=1.0,
            metavar="A",
            help=help_text,
        )
        help_text = "the classes' shares of the documents (default), or the same for all"
        self.option("--priors", affects_state=False, choices=["shares", "uniform"], help=help_text)
        help_text = "classify this input too, and report the accuracy and the predicted shares"
        self.option("--test", names_files=True, metavar="INPUT", help=help_text)
        add_save_option(self)

    def validate_options(self) -> None:
        super().validate_options()
        if self.options.alpha < 0:
            raise UsageError("--alpha must not be negative")

    def columns(self) -> dict[str, Column]:
        keys = self.grouping.build_columns(["n", "actual", "prediction"])
        return keys | {CLASS: Column(self.options.target, "text")} | self.build_text_column()

    def skips(self) -> dict[str, pl.Expr]:
        return super().skips() | {"no class": is_missing_key(CLASS)} | self.build_key_skips()

    def build_key_skips(self) -> dict[str, pl.Expr]:
        """Return the skip for a missing value in a `--by` column, if there are any."""
        conditions = [is_missing_key(key) for key in self.grouping.names]
        return {"missing": pl.any_horizontal(conditions)} if conditions else {}

    def prepare(self, block: pl.DataFrame) -> dict[str, KeyedSums]:
        term_counts = self.tokeniser.count_terms(block, [CLASS])
        return {
            "terms": KeyedSums.of(term_counts, [CLASS, TERM], n=COUNT),
            "documents": KeyedSums.of(block, [CLASS, *self.grouping.names], n=1),
        }

    def finish(self, state: dict[str, Any]) -> dict[str, Any]:
        if self.options.by:
            state["documents"] = KeyedSums.of(state["documents"].totals(), CLASS, n=1)
        return state

    def plan(self) -> JobPlan:
        return self.plan_with_test() if self.options.test else super().plan()

    def plan_with_test(self) -> Plan[Result]:
        options = self.options
        test_input = self.context.catalog.open_input(self.source, [options.test], vars(options))
        training_state = yield self.scan()
        result, model = self.train_model(training_state)
        test_state = yield self.classify_documents(model).over(test_input)
        self.add_test_results(result, model, test_state.totals())
        return result

    def present(self, state: dict[str, Any]) -> Result:
        result, _ = self.train_model(state)
        return result

    def train_model(self, state: dict[str, Any]) -> tuple[Result, NaiveBayesModel]:
        classes = sort_by_keys(state["documents"].totals(), [CLASS])
        model = self.fit(classes, self.remove_stop_words(state["terms"].totals()))
        token_counts = [sum(row) for row in model.counts]
        table = classes.select(pl.col(CLASS).alias("class"), documents="n").with_columns(
            prior=pl.Series(model.priors), terms=pl.Series(token_counts)
        )
        summary = {"n": classes["n"].sum(), "vocabulary": len(model.terms)}
        result = Result(summary, classes=table, telling_terms=_rank_discriminative_terms(model))
        if self.options.save:
            result.model = model
        return result, model

    def fit(self, classes: pl.DataFrame, term_counts: pl.DataFrame) -> NaiveBayesModel:
        """Return the model for the document counts `classes` and the per-class `term_counts`.

        Raises InputError unless there are 2 to MAX_CLASSES classes, at least one term, and at most
        MAX_COUNTS pairs of class and term.
        """
        options = self.options
        class_count = len(classes)
        if not 2 <= class_count <= MAX_CLASSES:
            raise InputError(
                f"{options.target} has {class_count:,} classes; there must be 2 to {MAX_CLASSES:,}"
            )
        if not options.alpha:
            term_counts = term_counts.filter(pl.len().over(TERM) == class_count)
        terms = term_counts[TERM].unique().sort()
        if terms.is_empty():
            qualifier = "" if options.alpha else " that every class used"
            raise InputError(f"no terms are left{qualifier}")
        if len(terms) * class_count > MAX_COUNTS:
            raise InputError(
                f"{class_count} classes × {len(terms):,} terms is past {MAX_COUNTS:,} counts"
            )
        class_indices = term_counts[CLASS].replace_strict(classes[CLASS], range(class_count))
        term_indices = terms.search_sorted(term_counts[TERM])
        matrix = np.zeros((class_count, len(terms)), np.int64)
        matrix[class_indices.to_numpy(), term_indices.to_numpy()] = term_counts["n"].to_numpy()
        weights = np.ones(class_count) if options.priors == "uniform" else classes["n"].to_numpy()
        return NaiveBayesModel(
            self.reader.resolve_name(self.build_text_column()[MESSAGE].name),
            self.tokeniser,
            classes[CLASS].to_list(),
            (weights / weights.sum()).tolist(),
            terms.to_list(),
            matrix.tolist(),
            options.alpha,
        )

    @step
    def classify_documents(self, model: NaiveBayesModel) -> Pass:
        """Return the pass that counts rows by actual and predicted class.

        With `--by`, it sums each document's log-likelihood under each class instead.
        """

        def prepare(block: pl.DataFrame) -> KeyedSums:
            block = block.with_columns(pl.when(~is_missing_key(CLASS)).then(CLASS))
            log_likelihoods = model.compute_text_log_likelihoods(block[MESSAGE])[0]
            if not self.options.by:
                predictions = model.predict_classes(log_likelihoods).hstack(block)
                return KeyedSums.of(predictions, [CLASS, "prediction"], n=1)
            class_count = log_likelihoods.shape[1]
            names = [make_internal_name(f"evidence {index}") for index in range(class_count)]
            sums = pl.DataFrame(log_likelihoods, names, orient="row")
            return KeyedSums([*self.grouping.names, CLASS], block.drop(MESSAGE).hstack(sums))

        return Pass(prepare, self.columns(), TermJob.skips(self) | self.build_key_skips())

    def add_test_results(self, result: Result, model: NaiveBayesModel, sums: pl.DataFrame) -> None:
        """Add test tables and accuracy to `result`, from the `sums` of `classify_documents`."""
        sums = sums.rename({CLASS: "actual"})
        if self.options.by:
            keys = [*self.grouping.names, "actual"]
            predictions = sums[keys].hstack(model.predict_classes(sums.drop(keys).to_numpy()))
            result.tables["predictions"] = sort_by_keys(predictions, keys)
            confusion = predictions.group_by("actual", "prediction").len("n")
        else:
            confusion = sums
        count = pl.col("n")
        shares = confusion.group_by("prediction").agg(count.sum())
        shares = shares.with_columns(compute_quotient(count, count.sum()))
        predicted_share = pl.col("class").replace_strict(dict(shares.rows()), default=0.0)
        result.tables["classes"] = result.table.with_columns(predicted_share=predicted_share)
        result.tables["confusion"] = sort_by_keys(confusion, ["actual", "prediction"])
        labelled = confusion.drop_nulls("actual")
        total = int(labelled["n"].sum())
        correct_count = int(labelled.filter(pl.col("actual") == pl.col("prediction"))["n"].sum())
        majority_count = max(labelled.group_by("actual").agg(count.sum())["n"], default=0)
        result.notes.append(
            "The rows read include those of --test, to which --where does not apply."
        )
        result.summary["test_n"] = total
        result.summary["accuracy"] = correct_count / total if total else None
        result.summary["no_information_rate"] = majority_count / total if total else None

    def chart(self, result: Result) -> Any:
        terms = result["telling_terms"]
        terms_per_class = max(1, 30 // len(result.table))
        visible_terms = terms.filter(pl.int_range(pl.len()).over("class") < terms_per_class)
        title = "Terms that most favour each class"
        axis_title = "Log ratio to the other classes"
        return charts.build_ranked_bar_chart(
            visible_terms, ["class", "term"], "log_ratio", title, axis_title, limit=30
        )


def _rank_discriminative_terms(model: NaiveBayesModel, limit: int = 10) -> pl.DataFrame:
    """Return up to `limit` terms per class, those with the highest positive log ratio.

    The ratio is a term's probability in the class over its mean probability in the other classes.
    """
    probabilities = np.exp(model.log_likelihoods)
    probability_sums = probabilities.sum(axis=0)
    rows = []
    for class_name, class_probabilities, term_counts in zip(
        model.classes, probabilities, model.counts, strict=True
    ):
        other_sums = np.maximum(probability_sums - class_probabilities, np.finfo(float).tiny)
        other_means = other_sums / (len(probabilities) - 1)
        log_ratios = np.log(class_probabilities / other_means).round(10)
        top_indices = np.argsort(-log_ratios, kind="stable")[:limit]
        rows += [
            (class_name, model.terms[index], term_counts[index], log_ratios[index])
            for index in top_indices
            if log_ratios[index] > 0
        ]
    schema = pl.Schema({"class": str, "term": str, "count": int, "log_ratio": float})
    return pl.DataFrame(rows, schema, orient="row")


if __name__ == "__main__":
    NaiveBayes.run()
