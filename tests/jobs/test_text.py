"""terms, sentiment and naive-bayes, against plain Python, scikit-learn and published figures."""

import json
import math
import re
import statistics
from collections import Counter

import numpy as np
import pytest
from helpers import (
    SAMPLES,
    assert_command_fails,
    assert_json_close,
    get_json_result,
    get_real_data_path,
    get_table_rows,
    load_reference_values,
    run_command,
)

MESSAGES = SAMPLES / "text/messages.jsonl"
LEXICON = SAMPLES / "text/lexicon.csv"
POSTS = [post for post in map(json.loads, MESSAGES.read_text().splitlines()) if "text" in post]


def get_term_counts(command, *extra_args, stdin=b""):
    return {row["term"]: row["count"] for row in get_table_rows(command, *extra_args, stdin=stdin)}


@pytest.mark.parametrize(
    ("option", "pattern"), [("", "[a-z]+"), ("--hashtags", r"#(\w+)"), (r"--pattern '\S+'", r"\S+")]
)
def test_terms_equal_a_counter(option, pattern):
    expected_counts = Counter(
        term for post in POSTS for term in re.findall(pattern, post["text"].lower())
    )
    output = get_json_result(f"terms {option}", MESSAGES)
    ranked = sorted(expected_counts.items(), key=lambda pair: (-pair[1], pair[0]))[:20]
    actual = [tuple(row.values()) for row in output["tables"]["terms"]]
    assert_json_close(actual, [(term, n, n / expected_counts.total()) for term, n in ranked])
    assert output["summary"] == {"terms": expected_counts.total(), "distinct": len(expected_counts)}
    assert output["rows"]["skipped"] == {"no text": 10}


def test_grouped_terms_exclude_stop_words():
    stop_words_path = SAMPLES / "text/stop_words.txt"
    for row in get_table_rows("terms --by topic --top 1 --stop-words", stop_words_path, MESSAGES):
        texts = " ".join(post["text"].lower() for post in POSTS if post["topic"] == row["topic"])
        expected_counts = Counter(
            word
            for word in re.findall("[a-z]+", texts)
            if word not in stop_words_path.read_text().split()
        )
        assert row["count"] == expected_counts[row["term"]] == max(expected_counts.values())
        assert row["share"] == pytest.approx(row["count"] / expected_counts.total())


@pytest.mark.parametrize(
    "data",
    [
        'Café, "cafe\u0301\n\nÜBER\tcafé',
        'id,text\n1,Café café\n2,"über,\ncafé"\n',
        '{"text": "CAFÉ über"}\n{"other": "word"}\n{"text": "café café"}\n',
    ],
)
def test_plain_text_csv_and_json_give_the_same_terms(data):
    assert get_term_counts("terms", stdin=data.encode()) == {"café": 3, "über": 1}


def test_items_option_counts_list_elements():
    data = b'{"text": ["Green tea", "salt, fine"]}\n{"text": "green tea , jam"}\n{"text": []}\n'
    assert get_term_counts("terms --items", stdin=data) == {
        "green tea": 2,
        "jam": 1,
        "salt, fine": 1,
    }


def test_csv_is_not_parsed_as_plain_text(tmp_path):
    (path := tmp_path / "mail.csv").write_text("sender,body\nann,hello\n")
    assert "no column 'text'" in assert_command_fails(65, "terms", path)
    assert get_term_counts("terms --of body", path) == {"hello": 1}


def test_sentiment_equals_the_definition():
    word_scores = {"great": 1, "fine": 0.5, "dull": -0.5, "awful": -1}
    groups = {
        "all": lambda text: True,
        "tags": lambda text: {"storm", "final"} & set(re.findall(r"#(\w+)", text)),
        "glad": lambda text: ":)" in text.split(),
        "anger": lambda text: "awful" in text.split(),
        "joy": lambda text: {"great", "fine"} & set(text.split()),
        "sadness": lambda text: "dull" in text.split(),
    }
    texts = [post["text"].lower() for post in POSTS]
    expected_rows = []
    for name, is_member in groups.items():
        scores = [
            sum(word_scores.get(word, 0) for word in text.split())
            for text in texts
            if is_member(text)
        ]
        error = statistics.stdev(scores) / math.sqrt(len(scores))
        expected_rows.append(
            {"group": name, "n": len(scores), "mean": np.mean(scores), "std_error": error}
        )
    command = "sentiment --group 'tags=#Storm,#final' --group 'glad=:)' --lexicon"
    emotions = SAMPLES / "text/emotions.csv"
    assert_json_close(
        get_table_rows(command, LEXICON, "--emotions", emotions, MESSAGES), expected_rows
    )


@pytest.mark.parametrize(
    "lexicon",
    [
        "Good,strong,positive\nmeh,weak,negative\nmeh,strong,negative\n",
        "\ufeffpolarity;word;strength\r\npositive;good;strongsubj\r\nnegative;meh;weaksubj\r\n",
        "id,word,score,remark\n1,good,1,\n2,meh,-.5,rare\n",
        "Word list, by sentiment\n\nword,score\ngood,1\nmeh,-.5\n",
        "good\t1\nmeh\t-0.5\n",
        "good\t1.0\t0.5\t[1, 2, 0]\nmeh\t-0.5\t0.5\t[0, -1]\n",
        "type=strongsubj len=1 word1=good pos1=adj stemmed1=n priorpolarity=positive\n"
        "type=weaksubj len=1 word1=meh pos1=adj stemmed1=n priorpolarity=negative\n",
    ],
)
def test_lexicon_formats_are_parsed(lexicon, tmp_path):
    (path := tmp_path / "words").write_bytes(lexicon.encode())
    (row,) = get_table_rows("sentiment --lexicon", path, stdin=b"GOOD\tgood  meh good!\n")
    assert row == {"group": "all", "n": 1, "mean": 1.5, "std_error": None}


def test_sentiment_rejects_invalid_input_and_accepts_empty_input(tmp_path):
    (path := tmp_path / "words").write_text("good,strong,positive\nbad,very,negative\n")
    assert "words, line 2" in assert_command_fails(65, "sentiment --lexicon", path, MESSAGES)
    assert "named 'all'" in assert_command_fails(
        2, "sentiment --group all=x --lexicon", LEXICON, MESSAGES
    )
    assert (
        "No message is in: x"
        in run_command("sentiment --group x=zz --lexicon", LEXICON, MESSAGES).err
    )
    assert get_table_rows("sentiment --lexicon", LEXICON) == get_table_rows("terms") == []


@pytest.mark.parametrize(("alpha", "priors"), [(1, "shares"), (0.3, "uniform")])
def test_naive_bayes_equals_scikit_learn(alpha, priors, tmp_path):
    bayes = pytest.importorskip("sklearn.naive_bayes")
    from sklearn.feature_extraction.text import CountVectorizer

    train = [post for post in POSTS if post["id"] < 60]
    model = tmp_path / "model.json"
    vectorizer = CountVectorizer(token_pattern="[a-z]+")
    oracle = bayes.MultinomialNB(alpha=alpha, fit_prior=priors == "shares")
    oracle.fit(vectorizer.fit_transform(p["text"] for p in train), [p["topic"] for p in train])
    term_matrix = vectorizer.transform(post["text"] for post in POSTS)
    command = f"naive-bayes --target topic --alpha {alpha} --priors {priors} --where 'id < 60'"
    output = get_json_result(command, MESSAGES, "--save", model, "--test", MESSAGES)
    assert output["summary"]["accuracy"] == oracle.score(
        term_matrix, [post["topic"] for post in POSTS]
    )
    shares = [np.mean(oracle.predict(term_matrix) == name) for name in oracle.classes_]
    assert_json_close([row["predicted_share"] for row in output["tables"]["classes"]], shares)
    rows = get_table_rows("predict", model, MESSAGES)
    assert [row["note"] for row in rows if not row["prediction"]] == [
        "no text, so no prediction"
    ] * 10
    rows = [row for row in rows if row["prediction"]]
    assert [row["prediction"] for row in rows] == list(oracle.predict(term_matrix))
    actual = [[row[f"p_{name}"] for name in oracle.classes_] for row in rows]
    assert_json_close(actual, oracle.predict_proba(term_matrix).tolist())


def test_rows_with_the_same_key_form_one_document(tmp_path):
    visits = [("shop", "milk,Green tea"), ("shop", "milk,jam,jam"), ("diy", "nails,green tea")]
    lists_path = tmp_path / "lists.csv"
    rows_path = tmp_path / "rows.csv"
    model = tmp_path / "model.json"
    lists_path.write_text("trip,text\n" + "".join(f'{trip},"{items}"\n' for trip, items in visits))
    lines = [
        f"{n},{t},{item}\n" for n, (t, items) in enumerate(visits) for item in items.split(",")
    ]
    rows_path.write_text("visit,trip,text\n" + "".join(sorted(lines, key=len)))
    ungrouped = get_json_result(
        "naive-bayes --target trip --items --save", model, "--test", lists_path, lists_path
    )
    grouped = get_json_result(
        "naive-bayes --target trip --items --by visit --test", rows_path, rows_path
    )
    assert grouped["summary"] == ungrouped["summary"]
    assert grouped["tables"]["classes"] == ungrouped["tables"]["classes"]
    expected_probabilities = [row["p_shop"] for row in get_table_rows("predict", model, lists_path)]
    assert_json_close(
        [row["p_shop"] for row in grouped["tables"]["predictions"]], expected_probabilities
    )
    assert expected_probabilities[2] == pytest.approx(
        (2 / 3 * 1 / 9 * 2 / 9) / (2 / 3 * 2 / 81 + 1 / 3 * 1 / 9)
    )


def test_unknown_terms_use_priors_and_corrupt_model_is_rejected(tmp_path):
    saved = SAMPLES / "models/topics.json"
    (row,) = get_table_rows("predict --input-format lines --model", saved, stdin=b"zzz 12\n")
    assert (row["p_food"], "priors" in row["note"]) == (pytest.approx(180 / 490), True)
    content = json.loads(saved.read_text())
    content["model"]["terms"].pop()
    (path := tmp_path / "model.json").write_text(json.dumps(content))
    assert "damaged" in assert_command_fails(65, "predict", path, MESSAGES)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (b"kind,text\na,one\n", "", "has 1 classes"),
        (b"", "", "has 0 classes"),
        (b"kind,text\na,one\nb,two\n", "--alpha 0", "that every class used"),
    ],
)
def test_naive_bayes_rejects_insufficient_training_data(data, options, message):
    assert message in assert_command_fails(65, f"naive-bayes --target kind {options}", stdin=data)


@pytest.mark.parametrize("check", ["federalist_common_words", "federalist_laplace"])
def test_federalist_attribution_matches_reference(check, tmp_path):
    checks = load_reference_values("reference")
    papers = get_real_data_path("reference/federalist.csv.gz")
    reference = checks.get("checks", checks)[check]["values"]
    model = tmp_path / "model.json"
    training_filter = f"paper_id NOT IN (18, 19, 20, {', '.join(reference['predicted'])})"
    extra_args = ["--alpha", 0, "--stop-words", get_real_data_path("reference/stopwords_en.txt")]
    extra_args = extra_args if check == "federalist_common_words" else []
    output = get_json_result(
        "naive-bayes --target author --where", training_filter, *extra_args, papers, "--save", model
    )
    classes = output["tables"]["classes"]
    assert output["summary"]["vocabulary"] == reference["vocabulary"]
    assert {row["class"]: row["terms"] for row in classes} == reference["tokens"]
    assert {row["class"]: row["documents"] for row in classes} == reference["training_papers"]
    rows = get_table_rows(
        "predict", model, papers, "--keep", "paper_id,author", "--where", training_filter
    )
    accuracy = np.mean([row["author"] == row["prediction"] for row in rows])
    assert accuracy == pytest.approx(reference["training_accuracy"])
    rows = {
        row["paper_id"]: row
        for row in get_table_rows("predict", model, papers, "--keep", "paper_id")
    }
    for paper, log_odds in reference["log_odds_madison_over_hamilton"].items():
        assert rows[paper]["prediction"] == reference["predicted"][paper]
        assert_json_close(
            math.log(rows[paper]["p_MADISON"] / rows[paper]["p_HAMILTON"]), log_odds, 1e-7
        )


def test_composed_and_decomposed_accents_score_equally(tmp_path):
    (path := tmp_path / "words").write_text("génial,2\n", "utf-8")
    data = "Ge\u0301nial #e\u0301te\u0301!\ngénial #été\n".encode()
    rows = get_table_rows("sentiment --group summer=#été --lexicon", path, stdin=data)
    assert [(row["n"], row["mean"]) for row in rows] == [(2, 2.0), (2, 2.0)]
