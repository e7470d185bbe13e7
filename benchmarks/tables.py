"""Print Markdown tables."""

from harness import list_files


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")


def format_size(*paths):
    byte_count = sum(file.stat().st_size for path in paths for file in list_files(path))
    if byte_count >= 1e9:
        return f"{byte_count / 1e9:.1f} GB"
    return f"{byte_count / 1e6:.0f} MB" if byte_count >= 1e6 else f"{byte_count / 1e3:.0f} kB"
