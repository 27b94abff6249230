"""Numbers spelled out in English and in German: a translation task that needs no download."""

_LARGEST = 999_999

_ENGLISH_SMALL = (
    *("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"),
    *("eleven", "twelve", "thirteen", "fourteen", "fifteen"),
    *("sixteen", "seventeen", "eighteen", "nineteen"),
)
_ENGLISH_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_GERMAN_SMALL = (
    *("null", "ein", "zwei", "drei", "vier", "fünf", "sechs", "sieben", "acht", "neun", "zehn"),
    *("elf", "zwölf", "dreizehn", "vierzehn", "fünfzehn"),
    *("sechzehn", "siebzehn", "achtzehn", "neunzehn"),
)
_GERMAN_TENS = (
    *("zwanzig", "dreißig", "vierzig", "fünfzig"),
    *("sechzig", "siebzig", "achtzig", "neunzig"),
)


def english_words(number: int) -> list[str]:
    """342 is `["three", "hundred", "forty", "two"]`: no "and", no hyphen."""
    _check(number)
    for size, name in ((1000, "thousand"), (100, "hundred")):
        if number >= size:
            count, rest = divmod(number, size)
            return [*english_words(count), name, *(english_words(rest) if rest else [])]
    if number < 20:
        return [_ENGLISH_SMALL[number]]
    tens, units = divmod(number, 10)
    return [_ENGLISH_TENS[tens - 2], *([_ENGLISH_SMALL[units]] if units else [])]


def german_words(number: int) -> list[str]:
    """342 is `["drei", "hundert", "zwei", "und", "vierzig"]`. German writes these as one word."""
    _check(number)
    words = _german_parts(number)
    # One is "ein" before another part, and "eins" at the very end.
    return [*words[:-1], "eins"] if words[-1] == "ein" else words


def _german_parts(number: int) -> list[str]:
    for size, name in ((1000, "tausend"), (100, "hundert")):
        if number >= size:
            count, rest = divmod(number, size)
            return [*_german_parts(count), name, *(_german_parts(rest) if rest else [])]
    if number < 20:
        return [_GERMAN_SMALL[number]]
    tens, units = divmod(number, 10)
    return [*([_GERMAN_SMALL[units], "und"] if units else []), _GERMAN_TENS[tens - 2]]


def _check(number: int) -> None:
    if isinstance(number, bool) or not isinstance(number, int) or not 0 <= number <= _LARGEST:
        raise ValueError(f"can spell whole numbers from 0 to {_LARGEST:,}, not {number!r}")
