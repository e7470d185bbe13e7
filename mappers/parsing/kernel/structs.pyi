class Decimal:
    mantissa: int
    fraction_digits: int
    mark_count: int

class UnusualBytes:
    letter_bits: int
    quotes: int
    def __init__(self, letter_bits: int, quotes: int) -> None: ...
