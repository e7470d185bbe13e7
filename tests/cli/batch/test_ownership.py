"""A batch replaces only its own, unedited files."""

import pytest
from batching import run_batch, write_batch
from helpers import assert_command_fails


def write_project(directory, jobs, output, file_name="nightly.toml"):
    directory.mkdir(exist_ok=True)
    (directory / "a.csv").write_text("v\n1\n")
    batch_file = write_batch(directory, jobs, inputs=["a.csv"], output=output)
    return batch_file.rename(directory / file_name)


@pytest.mark.parametrize("output", ["../out", "../out/{date}"])
@pytest.mark.parametrize("other_path", ["a/other.toml", "b/first.toml"])
def test_output_of_another_batch_is_refused(tmp_path, output, other_path):
    directory = "../out/latest" if "{date}" in output else output
    first_file = write_project(tmp_path / "a", {"sales": "group-by --of v"}, output, "first.toml")
    run_batch(first_file, output_directory=directory)
    other_file = tmp_path / other_path
    write_project(other_file.parent, {"costs": "group-by --of v"}, output, other_file.name)
    assert "belongs to the batch 'first'" in assert_command_fails(2, "batch", other_file)
    assert (first_file.parent / directory / "sales.csv").exists()
    run_batch(other_file, "--adopt-output", output_directory=directory)
    run_batch(other_file, output_directory=directory)


def test_moved_or_renamed_batch_keeps_its_output(tmp_path):
    batch_file = write_project(tmp_path / "a", {"sales": "group-by --of v"}, "out")
    run_batch(batch_file, output_directory="out")
    batch_file = batch_file.parent.copy(tmp_path / "b") / batch_file.name
    run_batch(batch_file, output_directory="out")
    run_batch(batch_file.rename(batch_file.with_stem("daily")), output_directory="out")


def test_edit_that_keeps_the_size_is_kept_and_reported_once(tmp_path, caplog):
    batch_file = write_project(tmp_path, {"sales": "group-by --of v"}, "out")
    run_batch(batch_file, output_directory="out")
    table = tmp_path / "out/sales.csv"
    original = table.read_text()
    for digit in "12":
        caplog.clear()
        table.write_text(original.replace("1", str(int(digit) + 1)))
        warning = f"sales.csv had been edited, and is kept as sales.kept-{digit}.csv"
        assert run_batch(batch_file, output_directory="out")["warnings"] == [warning]
        assert caplog.messages == [f"warning: {warning}"]
    assert {path.name: path.read_text() for path in table.parent.glob("*.csv")} == {
        "sales.csv": original,
        "sales.kept-1.csv": original.replace("1", "2"),
        "sales.kept-2.csv": original.replace("1", "3"),
    }
