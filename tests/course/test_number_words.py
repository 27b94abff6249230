import pytest
from hypothesis import given
from hypothesis import strategies as st

from tutorial_lib.course.number_words import _LARGEST, english_words, german_words


@pytest.mark.parametrize(
    ("number", "english", "german"),
    [
        (0, "zero", "null"),
        (1, "one", "eins"),
        (7, "seven", "sieben"),
        (11, "eleven", "elf"),
        (12, "twelve", "zwölf"),
        (16, "sixteen", "sechzehn"),
        (17, "seventeen", "siebzehn"),
        (20, "twenty", "zwanzig"),
        (21, "twenty one", "einundzwanzig"),
        (30, "thirty", "dreißig"),
        (45, "forty five", "fünfundvierzig"),
        (66, "sixty six", "sechsundsechzig"),
        (77, "seventy seven", "siebenundsiebzig"),
        (98, "ninety eight", "achtundneunzig"),
        (100, "one hundred", "einhundert"),
        (101, "one hundred one", "einhunderteins"),
        (1000, "one thousand", "eintausend"),
        (1001, "one thousand one", "eintausendeins"),
        (2019, "two thousand nineteen", "zweitausendneunzehn"),
        (5380, "five thousand three hundred eighty", "fünftausenddreihundertachtzig"),
        (21_054, "twenty one thousand fifty four", "einundzwanzigtausendvierundfünfzig"),
        (101_000, "one hundred one thousand", "einhunderteintausend"),
    ],
)
def test_known_spellings(number, english, german):
    assert " ".join(english_words(number)) == english
    assert "".join(german_words(number)) == german


def test_german_puts_the_units_before_the_tens():
    assert english_words(342) == ["three", "hundred", "forty", "two"]
    assert german_words(342) == ["drei", "hundert", "zwei", "und", "vierzig"]


@pytest.mark.parametrize("spell", [english_words, german_words])
def test_no_two_numbers_share_a_spelling(spell):
    assert len({tuple(spell(number)) for number in range(10_000)}) == 10_000


@pytest.mark.parametrize("spell", [english_words, german_words])
@given(number=st.integers(0, _LARGEST))
def test_the_words_add_up_to_the_number(spell, number):
    values = {spell(n)[0]: n for n in [*range(20), *range(20, 100, 10)]} | {"ein": 1, "und": 0}
    total = 0
    for word in spell(number):
        if word in ("thousand", "tausend"):
            total *= 1000
        elif word in ("hundred", "hundert"):
            total += 99 * (total % 1000)
        else:
            total += values[word]
    assert total == number


@pytest.mark.parametrize("spell", [english_words, german_words])
@pytest.mark.parametrize("number", [-1, _LARGEST + 1, 2.0, "7", True])
def test_other_values_are_refused(spell, number):
    with pytest.raises(ValueError, match="whole numbers from 0 to 999,999"):
        spell(number)
