"""Keys and tokens, known by their issuers' prefixes or by the name that they are given."""

from assayline.agents.gates.hygiene.private import Search
from assayline.ledger.signals.linear import finder
from assayline.ledger.signals.private import PrivateKind

_is_a_placeholder = finder(
    r"(?i)example|sample|your|dummy|placeholder|redacted|changeme|password|secret|xxxxx|000000|123456|abcdef"
    r"|MjM0NTY3ODkw"  # The subject of the JSON Web Token that tutorials show.
)
_has_digit, _has_letter = finder("[0-9]"), finder("[A-Za-z]")
_is_words = finder(r"\A(a-|[A-Z]?[a-z]{2,}[0-9]{0,4}[-_./!@]?|[A-Z]{2,}[0-9]{0,4}([-_]|\z)|[0-9]{1,4}([-_]|\z))+\z")
_ALNUM, _URL_SAFE, _BASE64 = "[A-Za-z0-9]", "[A-Za-z0-9_-]", "[A-Za-z0-9+/]"
_IS = r"""\\?["']? ?[:=] ?\\?["']?"""


def _is_issued(key: str) -> bool:
    return len(set(key)) >= 8 and not _is_a_placeholder(key)


def _is_random(key: str) -> bool:
    """For where the prefix or the name alone proves little."""
    is_hex = len(key) >= 24 and not key.strip("0123456789abcdef-")
    return _is_issued(key) and _has_digit(key) and _has_letter(key) and (is_hex or not _is_words(key))


secret = Search(
    PrivateKind(
        "a private key",
        r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?:[ \t\r\n]|\\[rn]){1,20}"
        rf"(?:[A-Za-z-]{{4,12}}: [^\n]{{1,80}}\n{{1,2}}){{0,3}}({_BASE64}{{40,80}})",
        _is_issued,
    ),
    PrivateKind("an AWS access key", r"(?:AKIA|ASIA)([A-Z0-9]{16})(?:[^A-Za-z0-9]|$)", _is_issued),
    PrivateKind("an AWS secret key", rf"(?i:(?:aws_?)?secret_?access_?key){_IS}({_BASE64}{{40}})", _is_issued),
    PrivateKind(
        "a GitHub token", rf"(?:gh[pousr]_({_ALNUM}{{30,80}})|github_pat_([A-Za-z0-9_]{{40,100}}))", _is_issued
    ),
    PrivateKind("a GitLab token", rf"glpat-({_URL_SAFE}{{20,60}})", _is_random),
    PrivateKind("a Hugging Face token", rf"hf_({_ALNUM}{{30,40}})", lambda key: _is_issued(key) and not key.islower()),
    PrivateKind(
        "a model provider's API key", rf"(?:sk-|gsk_|xai-|pplx-|nvapi-|r8_)({_URL_SAFE}{{30,200}})", _is_random
    ),
    PrivateKind("a Google key", rf"(?:AIza|GOCSPX-|ya29\.)({_URL_SAFE}{{28,200}})", _is_issued),
    PrivateKind("a Slack token", rf"(?:xox[abeprs]|xapp)-(?:[0-9]{{1,15}}-){{1,3}}({_URL_SAFE}{{16,100}})", _is_issued),
    PrivateKind("a Slack webhook", rf"hooks\.slack\.com/services/[A-Z0-9/]{{18,26}}/({_ALNUM}{{24}})", _is_issued),
    PrivateKind("a Stripe key", rf"(?:[sr]k_live|whsec)_({_ALNUM}{{20,120}})", _is_issued),
    PrivateKind("a SendGrid key", rf"SG\.{_URL_SAFE}{{22}}\.({_URL_SAFE}{{43}})", _is_issued),
    PrivateKind("a package registry's token", rf"(?:npm_({_ALNUM}{{36}})|pypi-AgE({_URL_SAFE}{{50,200}}))", _is_issued),
    PrivateKind("a JSON Web Token", rf"eyJ{_URL_SAFE}{{10,}}\.(eyJ{_URL_SAFE}{{10,}})\.{_URL_SAFE}{{20}}", _is_issued),
    PrivateKind("a bearer token", r"Bearer ([A-Za-z0-9_-]{32,200})(?:[^A-Za-z0-9_.-]|\.[^A-Za-z0-9]|\.?$)", _is_random),
    PrivateKind("a password in a URL", r"""[a-z0-9]{2,12}://[^ \n/:@]{0,60}:([^ \n/@${}<>"']{10,80})@""", _is_random),
    PrivateKind(
        "a key or password",
        r"(?:[A-Za-z]{1,20}[_-]){0,3}(?i:(?:api|secret|account)[_ -]?key|(?:client|api)_?secret"
        rf"|(?:access|auth|api)_?token|password){_IS}([A-Za-z0-9+/_-]{{20,200}})(?:[^A-Za-z0-9+/_.(-]|\.[ \n]|\.?$)",
        _is_random,
        finder(r"(?i)\A(enc|encrypted|hashed|masked)[_-]"),
    ),
)
