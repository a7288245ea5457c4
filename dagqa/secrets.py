"""Decides what is a secret, by its name and by the shape of its value. Reports, rules and recordings all ask here."""

import json
import re
from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

MASK = "***"
_SHORTEST = 5
_LONGEST_LINE = 2000
# Stock values of local set-ups. Masking them would garble every import line, and give them away by doing so.
_STOCK_VALUES = {"airflow", "postgres", "password", "secret", "token", "admin", "false", "mysql", "redis", "example"}

# Names are matched as lower-case words joined by underscores. The last word says what a value is.
_STAGE = r"(?:_(?:prod|production|live|staging|stage|dev|test|eu|us|v?\d+))?$"
_SECRET = (
    r"(?:secret|token|passw(?:or)?d|passcode|passphrase|authorization|credentials?|webhook(?:_url)?|keyfile_dict"
    r"|(?:^|_)(?:pwd?|jwt|bearer)|_pass|_pin|(?:api|access|private|secret|subscription|app|auth|consumer)_?key(?:_?id)?"
    r"|(?:^|_)(?:account|client|encryption|decryption|licen[cs]e|master|service|signing|ssh|sftp|sa|gpg|pgp|hmac|fernet"
    r"|developer|admin|deploy|stripe|sendgrid|mailgun|mailchimp|twilio|openai|anthropic|datadog|pagerduty|hubspot"
    rf"|adyen|maps|gateway)_?key){_STAGE}"
)
_USUALLY_SECRET = rf"(?:^|_)(?:pass|pat|auth|creds?|dsn|connection_string|conn_str(?:ing)?){_STAGE}"
_SOMETIMES_SECRET = rf"(?:^|_)(?:keys?|salt|sas){_STAGE}"
_NAMES_DATA = (
    r"(?:^|_)(?:partition|sort|primary|foreign|unique|surrogate|natural|business|merge|join|group|hash|range|row|object"
    r"|cache|idempotency|dedup|xcom|task|dag|project|issue|public|publishable)_keys?(?:_|$)"
    r"|_(?:id|name|path|file|dir|backend|type|variable|var|env)$"
)
_MENTIONS_SECRET = (
    r"secret|token(?!iz)|passw(?:or)?d|passphrase|authorization|credentials?(?![a-z])|webhook|service_account"
    r"|(?:api|access|private|fernet|account|signing|encryption)_?key|_(?:pwd|pass)(?![a-z])"
)
_BOOKMARK = r"(?:^|_)(?:next|prev|previous|page|paging|pagination|cursor|continuation|resume|sync|public)+"
_SIGNS_A_REQUEST = r"(?:signature|assertion|session_?id|cookie)$"
_SIGNS_A_URL = {"key", "sig", "auth", "appid", "pass"}

# Where a secret stands in a text. With a group `name`, it is one only if that name says so.
_NAME = r"(?<![\w-])(?P<name>[\w-]+)"
_WORD = r"(?P<value>(?![{$%<])[^\s&#'\"`\\]{5,})"
_SETTING = r"(?P<value>(?![{$%<])[^\s&;,'\"`\\()]{5,})"
_LITERAL = r"b?(?P<quote>['\"])(?P<value>[^'\"{}\s]{5,})(?P=quote)"
_BY_SHAPE = (
    r"://[^\s/:@'\"]*:(?P<value>(?![{$%<])[^\s/'\"]+)@",  # ftp://me:secret@host
    r"\b(?i:Bearer|Basic|Token) (?P<value>(?=[\w.+/~-]*\d)[\w.+/~=-]{8,})",
    r"\bBasic (?P<value>(?P<base64>[A-Za-z+/]{8,}=*))",
    r"(?:hooks\.slack\.com/\w+/|/webhooks?(?:b2)?/|/bot(?=\d+:))(?P<value>(?![{$%<])[^\s\"'?]{16,})",
    r"PRIVATE KEY-----(?P<value>(?:\\[nr]|[\sA-Za-z0-9+/=]){16,})",
    # Tokens whose issuers mark them: GitHub, GitLab, Slack, Stripe, OpenAI and Anthropic, AWS, Google, SendGrid,
    # Hugging Face, npm, Shopify, Databricks, and any JWT.
    r"(?<![A-Za-z0-9])(?P<value>(?:gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|xapp-\d-|[sr]k_(?:live|test)_|whsec_)"
    r"[\w-]{10,}|sk-(?=[\w-]*[A-Za-z0-9]{20})[\w-]+|A[KS]IA[A-Z0-9]{16}\b|AIza[\w-]{35}|ya29\.[\w.-]{20,}"
    r"|SG\.[\w-]{16,}\.[\w-]{16,}|(?:hf_|npm_|shpat_|dapi)[A-Za-z0-9]{32,}|eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*)",
)
_IN_QUERY = rf"[?&]{_NAME}={_WORD}"
_IN_PROSE = (rf"{_NAME}={_SETTING}", rf"{_NAME}['\"]? *[=:] *{_LITERAL}", rf"{_NAME}=\{{(?P<value>[^{{}}]{{5,}})\}};")
_IN_CODE = (
    rf"(?<=[^\s,(][; ]){_NAME}={_SETTING}(?=[;'\"]| \w+=)",  # host=db password=secret
    rf"['\"]{_NAME}={_SETTING}",  # "password=secret host=db"
    rf"{_NAME}(?:['\"]]?|: *str)? *[=:] *{_LITERAL}",  # token = "secret", "token": "secret"
    rf"(?:get|getenv|setdefault)\( *['\"]{_NAME}['\"], *(?:\w+ *= *)?{_LITERAL}",  # get("token", "secret")
    rf"{_NAME} *= *[\w.]+\( *['\"][^'\"]*['\"], *(?:default\w* *= *)?{_LITERAL}",  # token = get("t", "secret")
    rf"\b(?P<name>[A-Z][A-Z_]*)={_WORD}(?<![,)]) +[\w./&]",  # PGPASSWORD=secret psql
    rf" --(?P<name>[\w-]+)[= ](?!-){_WORD}",  # --password secret
    rf"(?P<name>auth|Auth)(?: *= *)?\( *(?:['\"][^'\"]*['\"]|[\w.]+), *{_LITERAL} *\)",  # auth=("me", "secret")
)
# A supplied value is no prose, so a password in it may hold any character.
_IN_VALUE = (
    r"^\w[\w+.:-]*://[^/:@]*:(?P<value>[^?]+)@",
    rf"(?:^|[;\s]){_NAME} *= *(?:(?P<quote>['\"])|(?P<brace>\{{))?"
    r"(?P<value>(?(quote)[^'\"]+|(?(brace)[^}]+|[^;\s]+)))",
)
# For a line in lower case. It spares most lines the patterns above.
_MAY_HOLD_SECRET = re.compile(
    r"pass|pwd|secret|token|key|auth|cred|webhook|hooks\.slack|jwt|bearer|basic |_pin|://\S*@|/bot\d|gh[pousr]_|github_pat"
    r"|glpat-|xox|xapp-|k_live|k_test|sk-|whsec|a[ks]ia|aiza|ya29|sg\.|hf_|npm_|shpat|dapi|eyj"
)
_PLACEHOLDER = re.compile(
    r"(?i)change_?-?me|your|example|dummy|fake|placeholder|redacted|sample|todo|xxx|\*\*\*|\.\.\.|[<>{}]|^\$|%s|%\(|^/"
)
_RANDOM_PART_OF_URL = r"(?<=/)(?=[a-zA-Z]*\d)(?=\d*[a-zA-Z])[a-zA-Z0-9]{20,}(?=[/?@]|$)"


def as_words(name: str) -> str:
    """`api_key` for `apiKey`, `API-KEY` and the like."""
    return re.sub(r"\W+", "_", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name.strip())).lower()


def is_secret(name: str, value: str | None = None) -> bool:
    """Whether the name says that it holds a secret, or leaves that open and the value is no ordinary word or path."""
    words = as_words(name)
    if _names_a_secret(name):
        return True
    if re.search(_USUALLY_SECRET, words):
        return value is None or not _is_ordinary(value)
    is_open = re.search(_SOMETIMES_SECRET, words) and not re.search(_NAMES_DATA, words) and not is_bookmark(name)
    return bool(is_open) and value is not None and not _is_ordinary(value)


def is_credential(name: str, *, in_query: bool = False) -> bool:
    """Whether a header, parameter or field of HTTP authenticates, whatever its value. `key` does only in a URL."""
    signs = re.search(_SIGNS_A_REQUEST, as_words(name)) or (in_query and name.lower() in _SIGNS_A_URL)
    return bool(signs) or _names_a_secret(name)


def is_bookmark(name: str) -> bool:
    """Whether it names a place in a listing, such as `next_page`, or something public."""
    return bool(re.search(rf"{_BOOKMARK}(?:_|$)", as_words(name)))


def secrets_in(value: Any, name: str = "", *, doubtful: bool = True) -> set[str]:
    """The secrets in a Variable, a Connection or an environment variable: all of it, or its fields and parts.

    With `doubtful`, also what is safer to hide but too unsure to report: a value whose name only mentions a secret,
    and a random-looking part of a URL.
    """
    found = _in_value(value, name, doubtful)
    return {secret for secret in found if len(secret) >= _SHORTEST and secret.lower() not in _STOCK_VALUES}


def mask_text(text: str) -> str:
    """Hide the secrets that a message or a piece of data gives away by their shape or by the name beside them."""
    return _mask(_mask(text, (*_BY_SHAPE, _IN_QUERY)), _IN_PROSE, by_name_alone=True)


def mask_code(line: str) -> str:
    """Hide the secrets that a line of code spells out. One that it only names, as in `password=stored`, stays."""
    return _mask(line, (*_BY_SHAPE, _IN_QUERY, *_IN_CODE))


def literal_secrets(code: str) -> list[tuple[int, str]]:
    """The lines of a Python file that surely spell out a secret, each with the name beside it, if any.

    These are among what `mask_code` hides. Placeholders, and names of secrets that are kept elsewhere, do not count.
    """
    found = {}
    for number, line in enumerate(code.split("\n"), 1):
        if not _MAY_HOLD_SECRET.search(line[:_LONGEST_LINE].lower()):
            continue
        for pattern in (*_BY_SHAPE, _IN_QUERY, *_IN_CODE):
            for match in re.finditer(pattern, line[:_LONGEST_LINE]):
                if _is_literal_secret(match):
                    found[number] = match.groupdict().get("name") or ""
    return list(found.items())


def _is_literal_secret(match: re.Match[str]) -> bool:
    name, value = match.groupdict().get("name"), match["value"]
    if value.lower() in _STOCK_VALUES or _PLACEHOLDER.search(value) or len(value) < _SHORTEST:
        return False
    is_words = all(re.fullmatch(r"[a-z]{0,20}\d{0,3}|k8s|\d{1,4}", word) for word in as_words(value).split("_"))
    is_words &= not re.search(r"[^\w./:-]|(?:[A-Z][a-z]?){3}[A-Z][a-z]", value)
    if not name:
        return _has_shape(match) and not (is_words and re.search("pass|pwd|secret|token", value.lower()))
    if not (_names_a_secret(name) or (name.lower() == "auth" and match[0].endswith(")"))) or "://" in value:
        return False
    # People choose words for a password. Under any other name, words are what the secret is called.
    if re.search(r"pass(?:w(?:or)?d|phrase)?$|pwd$|auth$", name.lower()):
        return not (is_words and re.search("pass|pwd|secret|token|key|cred", value.lower()))
    return not is_words and len(value) >= 8 and not _is_ordinary(value)


@lru_cache(maxsize=4096)
def _names_a_secret(name: str) -> bool:
    words = as_words(name)
    return bool(re.search(_SECRET, words)) and not re.search(rf"{_BOOKMARK}_?token$|(?:^|_)public_", words)


def _may_be_secret(name: str, value: str) -> bool:
    words = as_words(name)
    mentions = re.search(_MENTIONS_SECRET, words) and not re.search(rf"{_NAMES_DATA}|{_BOOKMARK}_?token$", words)
    return bool(mentions) or is_secret(name, value)


def _is_ordinary(value: str) -> bool:
    """Whether it reads as a column, a date, a number, a file or a folder."""
    if len(value) < 8 or re.fullmatch(r"\d{1,10}|\d{4}-\d\d-\d\d[\d:.T+Z -]*|.*\.[a-z][a-z0-9]{1,6}|.*\{.*\}.*", value):
        return True
    word = r"(?:[A-Z]?[a-z]{1,14}|[A-Z]{1,10})\d{0,2}|\d{1,2}|(?:19|20)\d{2,6}"
    if "/" in value:
        word += r"|\d+|[a-z]*(?:[A-Z][a-z]{2,})+"
    parts = re.findall("[A-Za-z0-9]+", value)
    return all(re.fullmatch(word, part) for part in parts) and not re.search(_MENTIONS_SECRET, value.lower())


def _in_value(value: Any, name: str, doubtful: bool, inside_secret: bool = False) -> Iterator[str]:
    test = _may_be_secret if doubtful else is_secret
    if isinstance(value, dict):
        inside_secret = inside_secret or test(name, "")
        for key, item in value.items():
            yield from _in_value(item, str(key), doubtful, inside_secret)
    elif isinstance(value, list):
        for item in value:
            yield from _in_value(item, name, doubtful, inside_secret)
    elif isinstance(value, str | int):
        text = str(value)
        if text.lstrip().startswith(("{", "[")):
            with suppress(ValueError, RecursionError):
                yield from _in_value(json.loads(text), name, doubtful, inside_secret)
                yield from [text] if inside_secret or test(name, "") else ()
                return
        if inside_secret or test(name, text):
            yield text
        yield from _parts_of(text, doubtful)


def _parts_of(text: str, doubtful: bool) -> Iterator[str]:
    for pattern in (*_BY_SHAPE, _IN_QUERY, *_IN_VALUE):
        for match in re.finditer(pattern, text):
            name, part = match.groupdict().get("name"), match["value"].strip()
            if (_may_be_secret if doubtful else is_secret)(name, part) if name else _has_shape(match):
                yield from (part, unquote(part))
            elif name and unquote(part).startswith("{"):  # ?__extra__={"token": ...}
                yield from _in_value(unquote(part), name, doubtful)
    if doubtful and text.startswith(("http://", "https://")):
        yield from re.findall(_RANDOM_PART_OF_URL, text)


def _has_shape(match: re.Match[str]) -> bool:
    """After `Basic`, letters alone may be a word. A credential decodes to `user:password`."""
    if not match.groupdict().get("base64"):
        return True
    with suppress(ValueError):
        return ":" in b64decode(match["base64"]).decode()
    return False


def _mask(text: str, patterns: tuple[str, ...], by_name_alone: bool = False) -> str:
    def masked(match: re.Match[str]) -> str:
        if name := match.groupdict().get("name"):
            hide = _names_a_secret(name) if by_name_alone else _may_be_secret(name, match["value"])
        else:
            hide = _has_shape(match)
        start, end = (position - match.start() for position in match.span("value"))
        return match[0][:start] + MASK + match[0][end:] if hide else match[0]

    for pattern in patterns:
        text = re.sub(pattern, masked, text)
    return text
