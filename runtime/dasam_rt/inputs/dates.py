"""The date on which a scene was taken: from its metadata, or else from its name."""

import datetime
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import PurePath

from dasam_rt.errors import InputError
from dasam_rt.inputs.input import METADATA, Input

DATE_TAG = "DASAM_DATE"
TAKEN = re.compile(
    rf"(?i){DATE_TAG}|acquisition_?date(time)?|date_?acquired|sensing_?time|product_start_time|"
    r"exif_datetimeoriginal|datetime|date"
)
MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
YEAR = r"(?P<year>19[3-9]\d|20\d\d)"
MONTH = (
    r"(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|"
    r"aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
GAP = r"[-_. /:]"
# From the most exact. The first kind of which a name has any decides.
FORMS = [
    rf"(?:L[COTE]\d{{7}}|\.A|\.|doy){YEAR}(?P<ordinal>[0-3]\d\d)(?=T\d|[A-Z]{{3}}\d\d|\.|_|$)",
    rf"(?<!\d){YEAR}(?P<gap>{GAP})(?P<month>\d\d?)(?P=gap)(?P<day>\d\d?)(?!\d)",
    rf"(?<!\d){YEAR}(?P<month>\d\d)(?P<day>\d\d)(?:\d{{4}}|\d{{6}})?(?!\d)",
    rf"(?<!\d)(?P<short_year>\d\d){MONTH}(?P<day>\d\d)\d{{6}}-",  # Maxar
    rf"(?<!\d){DAY}{GAP}?{MONTH}{GAP}?{YEAR}(?!\d)",
    rf"(?<![a-z]){MONTH}{GAP}?{DAY},?{GAP}{YEAR}(?!\d)",
    rf"(?<!\d){YEAR}{GAP}?{MONTH}{GAP}?{DAY}(?!\d)",
    rf"(?<!\d)(?P<first>\d\d?){GAP}(?P<second>\d\d?){GAP}{YEAR}(?!\d)",
    rf"(?<!\d)(?P<first>\d\d)(?P<second>\d\d){YEAR}(?!\d)",
    rf"(?<![a-z]){MONTH}{GAP}?{YEAR}(?!\d)",
    rf"(?<!\d){YEAR}{GAP}?{MONTH}(?![a-z])",
    rf"(?<!\d){YEAR}-(?P<month>\d\d)(?!\d)",
    rf"(?<!\d){YEAR}(?!\d)",
]
# These put the date taken first, and the date processed after it.
PROVIDER = re.compile(r"(?i)^(L[COTE]0\d_|S2[A-D]_MSI|m_\d{7}_|MOD|MYD|HLS\.)")


def readings(parts: dict[str, str]) -> Iterator[str]:
    """Each real date that the matched `parts` can mean. A name may give only a month or a year."""
    year = int(parts.get("year") or "20" + parts["short_year"])
    if "ordinal" in parts:
        day = datetime.date(year, 1, 1) + datetime.timedelta(int(parts["ordinal"]) - 1)
        yield from [day.isoformat()] * (day.year == year)
        return
    if "first" in parts:
        pairs = [(parts["first"], parts["second"]), (parts["second"], parts["first"])]
    else:
        pairs = [(parts.get("month", "1"), parts.get("day", "1"))]
    length = 10 if {"day", "first"} & parts.keys() else 7 if "month" in parts else 4
    for month, day_text in pairs:
        number = int(month) if month.isdigit() else MONTHS.index(month[:3].lower()) + 1
        with suppress(ValueError):
            yield datetime.date(year, number, int(day_text)).isoformat()[:length]


def dates_in(text: str) -> list[str]:
    for form in FORMS:
        matches = re.finditer(form, text, re.IGNORECASE)
        if found := [date for match in matches for date in readings(match.groupdict())]:
            return list(dict.fromkeys(found))
    return []


def stated_date(found: Input, tags: Mapping[str, str]) -> str | None:
    texts = [value for key, value in tags.items() if TAKEN.fullmatch(key)]
    if found.item:
        properties = found.item["properties"]
        texts.insert(0, str(properties.get("datetime") or properties.get("start_datetime")))
    if METADATA in found.files:
        metadata = found.files[METADATA].read_bytes().decode("ascii", "replace")
        texts = re.findall(r"(?:PRODUCT_START_TIME|DATE_ACQUIRED)\W+([\d-]{10})", metadata) + texts
    return next((dates[0] for text in texts if (dates := dates_in(text))), None)


def date_of(found: Input, tags: Mapping[str, str]) -> str:
    """As 2024-06-30, 2024-06 or 2024. `tags` are those of its first file."""
    if stated := stated_date(found, tags):
        return stated
    path = PurePath(found.label)
    names = [found.main_file.name.rpartition(".")[0], PurePath(found.name).name, path.parent.name]
    candidates = [(name, dates) for name in names if (dates := dates_in(name))]
    if candidates:
        name, dates = max(candidates, key=lambda candidate: len(candidate[1][0]))
        if len(dates) > 1 and not PROVIDER.match(name):
            raise InputError(
                f"The date of {found.label} could be {' or '.join(dates[:3])}. "
                "Put it in the file's name as year, month and day, such as 2024-06-30."
            )
        return dates[0]
    # This one is often the day on which the file was written, so it comes last.
    if written := dates_in(tags.get("TIFFTAG_DATETIME", "")):
        return written[0]
    raise InputError(
        f"{found.label} has no date in its metadata or its name. "
        "Put one in the name, such as 2024-06-30."
    )
