"""The files of a table that is written in parts, and the list `parts.csv` that names them."""

import re

from foldstat.storage.resolve import get_store

LIST_NAME = "parts"


def find_superseded_files(directory: str, table_name: str, is_in_parts: bool) -> list[str]:
    """Return the files of an earlier `table_name` in `directory` that a new one does not overwrite.

    They are the parts that the list names, and the list or the single file, whichever the new
    table does not have.
    """
    store = get_store(directory)
    list_uri = f"{directory}/{LIST_NAME}.csv"
    part_line = rf"^({re.escape(table_name)}/part-\d{{5,}}-[0-9a-f]{{8}}\.(?:csv|parquet)),\d+$"
    names = [
        name
        for file in store.find_files(list_uri)
        for name in re.findall(part_line.encode(), store.read(file, 0, file.size), re.MULTILINE)
    ]
    uris = [f"{directory}/{name.decode()}" for name in names]
    if is_in_parts:
        return [*uris, f"{directory}/{table_name}.csv"]
    return [*uris, list_uri] if uris else []
