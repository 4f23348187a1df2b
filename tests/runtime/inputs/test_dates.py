import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dasam_rt import DasamError
from dasam_rt.inputs.dates import date_of
from dasam_rt.inputs.input import Address, Input

FORMS = [
    "%Y-%m-%d",
    "%Y%m%d",
    "%Y_%m_%d",
    "%Y.%m.%d",
    "%d %B %Y",
    "%d%b%Y",
    "%b %d, %Y",
    "%Y%m%dT101010",
]


def dated(path, **tags):
    return date_of(Input.image(Address(path), "x"), tags)


@given(st.dates(datetime.date(1972, 1, 1), datetime.date(2040, 1, 1)), st.sampled_from(FORMS))
def test_a_date_is_read_as_people_write_it(date, form):
    assert dated(f"lake_{date.strftime(form)}_v2.tif") == date.isoformat()


@pytest.mark.parametrize(
    ("name", "date"),
    [
        ("LC08_L2SP_190027_20200601_20200824_02_T1.tif", "2020-06-01"),
        ("S2B_MSIL2A_20230601T100559_N0509_R022_T33TVL_20230602T120000.tif", "2023-06-01"),
        ("HLS.S30.T33TVL.2023152T100559.v2.0.tif", "2023-06-01"),
        ("m_4709963_se_14_1_20100629.tif", "2010-06-29"),
        ("23JUN01100559-M2AS-0123_01_P001.TIF", "2023-06-01"),
        ("flood 25-12-2021.tif", "2021-12-25"),
        ("2019-07-04/ortho.tif", "2019-07-04"),
        ("naip_2012.tif", "2012"),
    ],
)
def test_providers_names(name, date):
    assert dated(name) == date


def test_metadata_comes_first_and_the_day_of_writing_last():
    assert dated("2020-01-01.tif", ACQUISITION_DATE="2019-05-06T10:00:00") == "2019-05-06"
    assert dated("2020-01-01.tif", TIFFTAG_DATETIME="2024:03:03 10:00:00") == "2020-01-01"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("03-04-2021.tif", "could be"),
        ("20200101_20200301.tif", "could be"),
        ("lake.tif", "no date"),
    ],
)
def test_a_date_in_doubt_gets_a_message(name, message):
    with pytest.raises(DasamError, match=message):
        dated(name)
