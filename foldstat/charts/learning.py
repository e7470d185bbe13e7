"""Charts of components, clusters and learners. Import this module lazily: Altair loads slowly."""

from typing import Any

import altair as alt
import numpy as np
import polars as pl

from foldstat.charts import primitives as charts
from foldstat.charts.primitives import BLUE, GREY, RED
from foldstat.engine.result import Result
from foldstat.reducers.groups import Floats, Indexes

PANEL_WIDTH = 340
MAX_LEAVES = 60
MAX_DEPTH = 4
_DATA_RANGE_SCALE = alt.Scale(zero=False)
_INTEGER_AXIS = alt.Axis(format="d", tickMinStep=1)


def concatenate_horizontally(*panels: Any) -> Any:
    return alt.hconcat(*panels, spacing=36).resolve_scale(color="independent")


def build_components_chart(variances: pl.DataFrame, loadings: pl.DataFrame) -> Any:
    visible_variances = variances.head(20)
    truncation_note = charts.format_truncation_note(
        len(visible_variances), len(variances), "components."
    )
    chart = charts.create_chart(
        visible_variances,
        "Variance by component",
        f"{truncation_note} The line is cumulative.".strip(),
    )
    chart = chart.encode(alt.X("component:N", sort=None, title=None)).properties(width=PANEL_WIDTH)
    share = alt.Y("share:Q", title="Share of the variance", axis=alt.Axis(format="%"))
    line = chart.mark_line(color=RED, point={"color": RED}).encode(y="cumulative_share:Q")
    scree = chart.mark_bar(color=BLUE).encode(share) + line
    if "pc2" not in loadings.columns:
        return scree
    longest = loadings.top_k(20, by=pl.col("pc1") ** 2 + pl.col("pc2") ** 2)
    truncation_note = "The 20 longest" if len(longest) < len(loadings) else ""
    unit_scale = alt.Scale(domain=[-1, 1])
    arrows = charts.create_chart(
        longest["column", "pc1", "pc2"], "Loadings", truncation_note
    ).properties(width=PANEL_WIDTH)
    arrows = arrows.encode(alt.X("pc1:Q", scale=unit_scale), alt.Y("pc2:Q", scale=unit_scale))
    rules = arrows.mark_rule(color=BLUE).encode(x2=alt.datum(0), y2=alt.datum(0))
    alignment = alt.expr("datum.pc1 < 0 ? 'right' : 'left'")
    return concatenate_horizontally(
        scree, rules + arrows.mark_text(align=alignment).encode(text="column:N")
    )


def _build_k_chart(
    rows: pl.DataFrame, k: int, title: str, axis_title: str, subtitle: str = ""
) -> Any:
    """Return a line chart of the columns `k` and `y`, with a marker at the selected `k`."""
    chart = charts.create_chart(rows, title, subtitle).properties(width=PANEL_WIDTH)
    chart = chart.encode(
        alt.X("k:Q", axis=_INTEGER_AXIS, scale=_DATA_RANGE_SCALE),
        alt.Y("y:Q", title=axis_title, scale=_DATA_RANGE_SCALE),
    )
    selected_point = chart.transform_filter(alt.datum.k == k).mark_point(color=RED, size=160)
    return chart.mark_line(color=BLUE, point={"color": BLUE}) + selected_point


def build_elbow_chart(fits: pl.DataFrame, k: int, subtitle: str) -> Any:
    rows = fits.select("k", y="within_ss")
    return _build_k_chart(
        rows, k, "What more clusters gain", "Sum of squares within clusters", subtitle
    )


def build_neighbours_chart(result: Result) -> Any:
    if "scores" not in result.tables:
        counts = [result.summary["n"], result.summary.get("queries", 0)]
        rows = pl.DataFrame({"rows": ["training", "queries"], "n": counts})
        return charts.build_ranked_bar_chart(rows, ["rows"], "n", "Nearest neighbours", "Rows")
    name = "accuracy" if "accuracy" in result.summary else "rmse"
    rows = result.table.select("k", y=name)
    axis_title = {"accuracy": "Accuracy", "rmse": "RMSE"}[name]
    subtitle = f"On {result.summary['tested']:,} rows"
    return _build_k_chart(
        rows, result.summary["k"], f"{axis_title} by number of neighbours", axis_title, subtitle
    )


def build_cluster_scatter_chart(
    points: Floats,
    scaled_centres: Floats,
    labels: Indexes,
    centres: Floats,
    names: list[str],
    row_count: int,
) -> Any:
    """Return a scatter plot of the two columns in which `scaled_centres` vary most."""
    x, *others = np.argsort(-scaled_centres.var(axis=0), kind="stable")[:2]
    y = others[0] if others else x
    rows = pl.DataFrame({"x": points[:, x], "y": points[:, y], "cluster": labels + 1})
    subtitle = f"A random {len(points):,} of {row_count:,} rows" if len(points) < row_count else ""
    axes = (
        alt.X("x:Q", title=names[x], scale=_DATA_RANGE_SCALE),
        alt.Y("y:Q", title=names[y], scale=_DATA_RANGE_SCALE),
    )
    point_marks = charts.create_chart(rows, "Rows and centres", subtitle).mark_circle(
        size=22, opacity=0.55
    )
    centre_marks = point_marks.properties(
        data=charts.create_chart(pl.DataFrame({"x": centres[:, x], "y": centres[:, y]}), "").data
    )
    centre_marks = centre_marks.mark_point(
        shape="cross", color="black", filled=True, size=130, opacity=1
    )
    colour = alt.Color("cluster:N", title="Cluster")
    return (point_marks.encode(*axes, colour) + centre_marks.encode(*axes)).properties(
        width=PANEL_WIDTH
    )


def build_cluster_sizes_chart(table: pl.DataFrame) -> Any:
    return charts.build_ranked_bar_chart(
        table, ["cluster"], "size", "Sizes of the clusters", "Members"
    )


def build_cluster_histograms_chart(bins: pl.DataFrame, axis_title: str) -> Any:
    visible_bins = bins.filter(pl.col("cluster") <= charts.MAX_SERIES)
    middle = (pl.col("low") + pl.col("high")) / 2
    rows = visible_bins.select(x=middle, y=100 * pl.col("share"), series="cluster")
    truncation_note = charts.format_truncation_note(
        visible_bins["cluster"].n_unique(), bins["cluster"].n_unique(), "clusters"
    )
    chart = charts.build_line_chart(
        rows, "Mean histograms", axis_title, "Share in each bin (%)", "Cluster", truncation_note
    )
    return chart.properties(width=PANEL_WIDTH + 80)


def build_dendrogram(merges: pl.DataFrame, members: pl.DataFrame, title: str, distance: str) -> Any:
    """Return a dendrogram of the last `merges`. `members` has each point's `name` and `cluster`."""
    visible_merges = {row[0]: row[1:4] for row in merges.tail(MAX_LEAVES - 1).rows()}
    leaves: list[dict[str, Any]] = []
    rules: list[dict[str, float]] = []

    def position_node(node: int) -> tuple[float, float]:
        """Append the subtree of `node` to `leaves` and `rules`, and return its (x, y)."""
        if node not in visible_merges:
            leftmost = node
            size = 1
            while leftmost > len(members):
                merge = merges.row(leftmost - len(members) - 1, named=True)
                leftmost = merge["left"]
                size = max(size, merge["size"])
            member = members.row(leftmost - 1, named=True)
            name = member["name"]
            if size > 1:
                name += f" and {size - 1:,} more"
            leaves.append(member | {"name": name, "x": 0, "y": len(leaves)})
            return 0, len(leaves) - 1
        left, right, height = visible_merges[node]
        children = [position_node(left), position_node(right)]
        rules.extend({"x": x, "y": y, "x2": height, "y2": y} for x, y in children)
        rules.append({"x": height, "y": children[0][1], "x2": height, "y2": children[1][1]})
        return height, (children[0][1] + children[1][1]) / 2

    position_node(max(visible_merges))
    truncation_note = (
        f"The last {len(visible_merges)} of {len(merges):,} merges"
        if len(visible_merges) < len(merges)
        else ""
    )
    x = alt.X("x:Q", title=f"Height ({distance} distance)", axis=alt.Axis(grid=False, tickCount=6))
    y = alt.Y("y:Q", axis=None, scale=alt.Scale(domain=[len(leaves), -1], nice=False))
    rows = pl.concat(
        [pl.DataFrame(rules, infer_schema_length=None), pl.DataFrame(leaves)],
        how="diagonal_relaxed",
    )
    chart = charts.create_chart(rows, title, truncation_note).encode(x, y)
    branches = chart.transform_filter("!isValid(datum.name)").mark_rule(color=GREY, strokeWidth=1.4)
    leaf_chart = chart.transform_filter("isValid(datum.name)")
    point_marks = leaf_chart.mark_circle(size=70, opacity=1).encode(
        alt.Color("cluster:N", title="Cluster")
    )
    names = leaf_chart.mark_text(align="right", dx=-9, limit=220).encode(text="name:N")
    layers = branches.encode(x2="x2:Q", y2="y2:Q") + point_marks + names
    return layers.properties(width=PANEL_WIDTH + 80, height=max(200, 15 * len(leaves)))


def build_trained_model_chart(result: Result) -> Any:
    axis_title = "Rise in squared error when it is shuffled"
    bars = charts.build_ranked_bar_chart(
        result["importance"], ["term"], "importance", "Importance", axis_title
    )
    if "nodes" not in result.tables:
        return bars
    return alt.vconcat(_build_tree_chart(result["nodes"]), bars, spacing=36)


def _build_tree_chart(nodes: pl.DataFrame) -> Any:
    """Return a decision tree, laid out from left to right so that the rule labels fit."""
    visible_nodes = {
        row["node"]: row for row in nodes.filter(pl.col("depth") <= MAX_DEPTH).to_dicts()
    }
    parents = {row["parent"] for row in visible_nodes.values()}
    leaves = [node for node in visible_nodes if node not in parents]
    for node, row in reversed(visible_nodes.items()):
        child_positions = [
            child["y"] for child in visible_nodes.values() if child["parent"] == node
        ]
        row["y"] = sum(child_positions) / 2 if child_positions else float(leaves.index(node))
    for row in visible_nodes.values():
        parent = visible_nodes.get(row["parent"], row)
        prediction = row["prediction"]
        prediction = f"{prediction:,.5g}" if isinstance(prediction, float) else prediction
        row |= {
            "x2": parent["depth"],
            "y2": parent["y"],
            "text": f"{prediction} (n = {row['n']:,})",
        }
    rows = pl.DataFrame(list(visible_nodes.values()))["depth", "y", "x2", "y2", "rule", "text"]
    depth = max(row["depth"] for row in visible_nodes.values())
    truncation_note = f"The first {MAX_DEPTH} levels" if len(visible_nodes) < len(nodes) else ""
    chart = charts.create_chart(
        rows, "The tree, with each node's prediction", truncation_note
    ).encode(
        alt.X("depth:Q", axis=None, scale=alt.Scale(domain=[-0.5, depth + 0.5], nice=False)),
        alt.Y("y:Q", axis=None, scale=alt.Scale(domain=[len(leaves) - 0.4, -0.6], nice=False)),
    )
    layers = [
        chart.mark_rule(color=GREY).encode(x2="x2:Q", y2="y2:Q"),
        chart.mark_rect(width=140, height=32, color="#e3edf7", cornerRadius=4),
        chart.mark_text(dy=-7, fontWeight="bold", limit=136).encode(text="rule:N"),
        chart.mark_text(dy=7, limit=136).encode(text="text:N"),
    ]
    return alt.layer(*layers).properties(width=170 * (depth + 1), height=42 * len(leaves) + 20)
