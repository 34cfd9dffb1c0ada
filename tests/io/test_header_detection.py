import pandas as pd
import pytest

from nearkin.errors import InputError
from nearkin.tables.column_data import to_text

FRAME = pd.DataFrame(
    {"city": list("aabb"), "year": [2023, 2024] * 2, "price": [1.5, 2, 3, 4], "area": [5, 6, 7, 9]}
)
AGGREGATES = {"price": ["mean", "max"], "area": ["mean"]}
LEVEL_NAMES = ["price_mean", "price_max", "area_mean"]
BY_CITY = FRAME.groupby("city").agg(AGGREGATES)
BY_CITY_AND_YEAR = FRAME.groupby(["city", "year"]).agg(AGGREGATES)
PIVOT_NAMES = ["price_2023", "price_2024", "area_2023", "area_2024"]
THREE_LEVELS = FRAME.groupby(["city", "year"]).agg(AGGREGATES).unstack()
FRAMES = {
    "unnamed index": (FRAME, ["Unnamed: 0", *FRAME]),
    "named index": (FRAME.rename_axis("id"), ["id", *FRAME]),
    "series": (FRAME["price"], ["Unnamed: 0", "price"]),
    "two index levels": (FRAME.set_index(["city", "year"]), [*FRAME]),
    "two unnamed index levels": (
        FRAME.set_index(["city", "year"]).rename_axis([None, None]),
        ["Unnamed: 0", "Unnamed: 1", "price", "area"],
    ),
    "two column levels": (BY_CITY, ["city", *LEVEL_NAMES]),
    "column levels, unnamed index": (BY_CITY.rename_axis(None), ["Unnamed: 0", *LEVEL_NAMES]),
    "column levels, reset index": (BY_CITY.reset_index(), ["Unnamed: 0", "city", *LEVEL_NAMES]),
    "column levels, no repeats": (BY_CITY.iloc[:, 1:], ["city", *LEVEL_NAMES[1:]]),
    "column and index levels": (BY_CITY_AND_YEAR, ["city", "year", *LEVEL_NAMES]),
    "named column levels": (
        BY_CITY.rename_axis(columns=["of", "statistic"]),
        ["city", *LEVEL_NAMES],
    ),
    "named levels, unnamed index": (
        BY_CITY.rename_axis(index=None, columns=["of", "statistic"]),
        ["of_statistic", *LEVEL_NAMES],
    ),
    "pivot": (FRAME.pivot(index="city", columns="year"), ["city", *PIVOT_NAMES]),
    "three column levels": (
        THREE_LEVELS,
        ["city", *(f"{name}_{year}" for name in LEVEL_NAMES for year in (2023, 2024))],
    ),
}


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize("layout", FRAMES)
def test_read_finds_names_and_rows_that_pandas_wrote(files, layout, suffix):
    frame, expected_names = FRAMES[layout]
    path = files.directory / f"in.{suffix}"
    (frame.to_csv if suffix == "csv" else frame.to_excel)(path)
    records = files.read(path)
    assert records.names == expected_names
    assert (
        records.read_numbers(records.names[-1]).tolist() == pd.DataFrame(frame).iloc[:, -1].tolist()
    )
    assert list(map(to_text, records.get_values(records.names[0]))) == [
        str(label) for label in frame.index.get_level_values(0)
    ]


def test_column_levels_without_index_are_combined(files):
    content = BY_CITY.reset_index().to_csv(index=False)
    assert files.read_rows(content)[:2] == [["city", *LEVEL_NAMES], ["a", "1.75", "2.0", "5.5"]]
    assert "Combined lines 1 to 2" in files.notes[0]


@pytest.mark.parametrize(
    ("content", "index_name"),
    [
        ('"mpg" "make"\n"Fiat 128" 32.4 "a"\n"Volvo" NA "b"\n', "Unnamed: 0"),
        ('"mpg","make"\n"Fiat 128",32.4,"a"\n"Volvo",NA,"b"\n', "Unnamed: 0"),
        ('"mpg";"make"\n"Fiat 128";32.4;"a"\n"Volvo";NA;"b"\n', "Unnamed: 0"),
        ("mpg\tmake\nFiat 128\t32.4\ta\nVolvo\tNA\tb\n", "Unnamed: 0"),
        ("mpg,make\nFiat 128,32.4,a\nVolvo,NA,b\n", "Unnamed: 0"),
        ('"","mpg","make"\n"Fiat 128",32.4,"a"\n"Volvo",NA,"b"\n', "Unnamed: 0"),
        ('"" "mpg" "make"\n"Fiat 128" 32.4 "a"\n"Volvo" NA "b"\n', "Unnamed: 0"),
        (",mpg,make\ncar,,\nFiat 128,32.4,a\nVolvo,NA,b\n", "car"),
        ('      mpg make\ncar\n"Fiat 128"  32.4  a\nVolvo    NA  b\n', "car"),
    ],
)
def test_read_finds_row_names(files, content, index_name):
    expected_rows = [["Fiat 128", "32.4", "a"], ["Volvo", "NA", "b"]]
    assert files.read_rows(content) == [[index_name, "mpg", "make"], *expected_rows]


def test_row_names_with_one_column_or_one_row(files):
    assert files.read_rows('"x"\n"1" 5\n"2" 6\n') == [["Unnamed: 0", "x"], ["1", "5"], ["2", "6"]]
    assert files.read_rows('"x" "y"\n"7" 5 6\n') == [["Unnamed: 0", "x", "y"], ["7", "5", "6"]]


def test_short_title_above_text_table_is_not_taken_for_header(files):
    assert files.read("Report,2025\n\nname,city,state\nAnn,Bern,x\nBo,Bonn,y\n").names[0] == "name"


@pytest.mark.parametrize("first_row", ["[1 2],[a]", "85 kg,5 m", "<5,<5"])
def test_first_row_that_resembles_units_is_kept(files, first_row):
    body = "[3],[b]\n[4],[c]\n" if "[" in first_row else "1,2\n3,4\n"
    assert len(files.read(f"a,b\n{first_row}\n{body}")) == 3


def test_text_table_with_unnamed_index_keeps_its_first_row(files):
    assert files.read_rows(",a,b\nx,red,big\ny,NA,small\n")[1] == ["x", "red", "big"]


@pytest.mark.parametrize(
    "body", ["Bern,1,200\nBonn,2,300\n", "Bern,$1,5\nBonn,$2,25\n", "Lee, Ann,1\nLi, Bo,2\n"]
)
def test_unquoted_comma_in_every_row_is_not_taken_for_row_names(files, body):
    with pytest.raises(InputError, match="line 2: the row has 3 fields"):
        files.read("name,price\n" + body)


@pytest.mark.parametrize(
    "units",
    [
        ",,$,%",
        "text,,$000,%",
        ",,£,\N{EN DASH}",
        ",,°,‰",
        "-,-,€,m²",
        ",,£/m2,#",
        ",,%,",
        ",,,kg",
        "Unit,,°C,1/s",
        ",,[m3/h],(m2)",
        ",yyyy-mm-dd,$,-",
    ],
)
def test_units_row_is_skipped(files, units):
    content = f"city,day,a,b\n{units}\nBern,2024-01-01,1,-\nBonn,2024-01-02,3,4\n"
    assert files.read(content).get_values("a") == ["1", "3"]
    assert "row of units" in files.notes[0]


@pytest.mark.parametrize(
    "content",
    [
        "p,x,s,n\ne,x,s,y\ne,b,s,w\np,x,y,w\n",
        "39, State-gov, Bachelors, Male, <=50K\n50, Private, Masters, Male, <=50K\n",
        "vhigh,vhigh,2,2,small,unacc\nvhigh,vhigh,2,2,med,unacc\n",
        "no,fog\nno,fog\nno,fog\nyes,sun\n",
        "Ann,34\nBo,51\n",
        "Ann,34,50000\nBo,51,61000\n",
        "Ann,Lee,2024-01-31,Bern\nBo,Li,2024-02-01,Bonn\n",
        "Ann,ann@example.org,gold\nBo,bo@example.org,basic\n",
        "republican,n,y,?\ndemocrat,n,?,y\nrepublican,y,y,n\n",
    ],
)
def test_headerless_text_table_is_rejected(files, content):
    with pytest.raises(InputError, match=r"line 1: this looks like data.*--header-row"):
        files.read(content)
    assert len(files.read(content, header_row=0)) == content.count("\n")


@pytest.mark.parametrize(
    "content",
    [
        "color,size\nred,big\nblue,small\n",
        "name,Python,R\nAnn,Python,\nBo,,R\n",
        "land,2024\nCH,1\nDE,2\n",
        "land,2024-01-01,2024-02-01\nCH,1,2\nDE,2,3\n",
        "0,1,target\n1,0,a\n0,1,b\n",
        "age,other\n31,other\n45,none of these\n",
    ],
)
def test_header_that_resembles_data_is_accepted(files, content):
    assert files.read_rows(content) == [line.split(",") for line in content.splitlines()]


@pytest.mark.parametrize("header", ["sex,smoker,spam", "sex,smoker,spam,employed"])
def test_header_is_accepted_when_columns_are_named_after_their_values(files, header):
    names = header.split(",")
    rows = [
        [("male", "female")[row % 2], *(f"{'non-' * (row % 3 == 0)}{name}" for name in names[1:])]
        for row in range(30)
    ]
    content = "".join(",".join(row) + "\n" for row in rows)
    assert files.read_rows(f"{header}\n{content}") == [names, *rows]
    with pytest.raises(InputError, match="line 1: this looks like data"):
        files.read(content)


def test_headerless_table_with_unique_value_in_long_tailed_column_is_rejected(files):
    cities = ["Ulm", *["Bern", "Bonn"] * 20, "Graz"]
    content = "".join(f"{city},{'yn'[i % 2]},{'ab'[i % 3 > 0]}\n" for i, city in enumerate(cities))
    with pytest.raises(InputError, match="line 1: this looks like data"):
        files.read(content)
