"""Personal details that have a fixed form. Names and street addresses have none, and are not found."""

import ipaddress
import re
from functools import cache

from assayline.ledger.signals.catalog import PersonalSignals
from assayline.ledger.signals.linear import finder
from assayline.ledger.signals.private import KindFinder, PrivateKind

_is_made_up_address = finder(
    r"(?i)[@.](example[0-9]*|sample|test|domain|email|(my)?company|your[a-z]*|xyz|abc)\.[a-z.]+\z"
    r"|\.(example|test|invalid|local|png|jpe?g|gif|svg|webp)\z"
    r"|\A(git|no-?reply|user(name)?|you(r[a-z_.]*)?|example|test|[a-z]+[._]?doe)@"
)
_TEST_CARDS = {"4012888888881881", "378282246310005", "371449635398431", "6011000990139424"}
_END = r"(?:[^0-9A-Za-z.-]|[.-][^0-9]|[.-]?$)"


def _digits(text: str) -> str:
    return re.sub("[^0-9]", "", text)


def _is_a_phone(number: str) -> bool:
    digits = _digits(number)
    is_made_up = "555" in (digits[-10:-7], digits[-7:-4]) or "1234567" in digits
    is_toll_free = len(digits) <= 11 and digits[-10:-7] in ("800", "833", "844", "855", "866", "877", "888")
    return 10 <= len(digits) <= 13 and not is_toll_free and len(set(digits)) > 3 and not is_made_up


def _is_a_card(number: str) -> bool:
    digits = _digits(number)
    luhn = sum(sum(divmod(int(digit) * (1 + at % 2), 10)) for at, digit in enumerate(reversed(digits)))
    return luhn % 10 == 0 and len(set(digits)) > 4 and digits not in _TEST_CARDS


def _is_an_iban(number: str) -> bool:
    number = number.replace(" ", "")
    return int("".join(str(int(sign, 36)) for sign in number[4:] + number[:4])) % 97 == 1


def _is_an_ssn(number: str) -> bool:
    area, group, serial = number.split("-")
    return area not in ("000", "666") and group != "00" and serial != "0000" and number != "123-45-6789"


def _is_a_public_ip(address: str) -> bool:
    """Four single digits are a version or a section far more often than an address."""
    try:
        return len(address) > len("1.2.3.4") and ipaddress.ip_address(address).is_global
    except ValueError:
        return False


PERSONAL = (
    PrivateKind(
        "an email address",
        r"[A-Za-z0-9][A-Za-z0-9._+-]{0,63}@(?:[A-Za-z0-9-]{1,63}\.){1,4}[A-Za-z]{2,24}",
        lambda address: not _is_made_up_address(address),
    ),
    PrivateKind(
        "a phone number",
        r"(\+[1-9][0-9]{0,2}(?:[ -]?\(?[0-9]{2,4}\)?){3,5}|(?:1-)?(?:\([2-9][0-9]{2}\) ?|[2-9][0-9]{2}[.-])"
        rf"[2-9][0-9]{{2}}[.-][0-9]{{4}}){_END}|(?:电话|手机)[^0-9]{{0,6}}(1[3-9][0-9]{{9}}){_END}",
        _is_a_phone,
    ),
    PrivateKind(
        "a payment card's number",
        r"((?:4[0-9]|5[1-5]|6[025])[0-9]{2}(?:[ -]?[0-9]{4}){3}"
        rf"|3[47][0-9]{{2}}[ -]?[0-9]{{6}}[ -]?[0-9]{{5}}){_END}",
        _is_a_card,
    ),
    PrivateKind("a bank account's number", r"[A-Z]{2}[0-9]{2}(?: ?[A-Z0-9]{4}){3,7}(?: ?[0-9]{1,3})?", _is_an_iban),
    PrivateKind("a social security number", rf"([0-8][0-9]{{2}}-[0-9]{{2}}-[0-9]{{4}}){_END}", _is_an_ssn),
)
_IP = PrivateKind(
    "an IP address",
    rf"((?:[0-9]{{1,3}}\.){{3}}[0-9]{{1,3}}|[23][0-9A-Fa-f]{{3}}(?::[0-9A-Fa-f]{{0,4}}){{2,7}}){_END}",
    _is_a_public_ip,
)


@cache
def _finders() -> list[KindFinder]:
    return list(map(KindFinder, (*PERSONAL, _IP)))


def personal_signals(text: str) -> PersonalSignals:
    return PersonalSignals(*(sum(1 for _ in kind_finder.starts(text)) for kind_finder in _finders()))
