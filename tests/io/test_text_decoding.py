import pytest

from nearkin.tables.schema import infer_schema


def build_table(values, separator=","):
    rows = [
        [str(index), f'"{value}"', ("paid", "late")[index % 2]]
        for index, value in enumerate(values * 20)
    ]
    return "".join(separator.join(row) + "\n" for row in [["id", "value", "status"], *rows])


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize(
    ("encoding", "values"),
    [
        *(("cp1252", [value]) for value in ("£6,135", "Logroño", "Crème", "Tromsø", "25°C", "m²")),
        ("cp1252", ["£6,135", "Logroño", "Crème"]),
        ("cp1252", ["Málaga", "Cádiz", "Logroño", "Córdoba"]),
        ("cp1252", ["1\N{NO-BREAK SPACE}200 €", "½", "¥500"]),
        ("cp1252", ["£6,135", "Mégane", "Škoda", "Müller"]),
        ("cp1252", ["Leganés", "Almería", "Gijón", "Alcalá", "Logroño"]),
        ("cp1250", ["Łódź", "Kraków", "Gdańsk"]),
        ("cp1251", ["Москва", "Казань"]),
        ("cp1253", ["Αθήνα", "Πάτρα"]),
        ("cp1254", ["İstanbul", "Eskişehir", "Muğla"]),
        ("cp932", ["東京", "大阪", "ポイント"]),
        ("cp949", ["서울", "부산", "대구"]),
        ("gb18030", ["北京", "上海", "广州😀"]),
        ("big5", ["台北", "高雄", "新竹"]),
        *(("utf-8", [value]) for value in ("£6,135", "é", "😀")),
    ],
)
def test_read_decodes_same_values_as_utf8(files, encoding, values, separator, monkeypatch):
    if encoding != "cp1252":
        monkeypatch.setattr("locale.getencoding", lambda: encoding)
    content = build_table(values, separator).encode(encoding)
    assert files.read(content).get_values("value") == values * 20


def test_cp1252_prices_are_numbers_and_note_quotes_decoded_words(files):
    content = build_table(["£6,135", "£12,500"]) + '40,"£900",Crème\n'
    schema, _ = infer_schema(files.read(content.encode("cp1252")))
    assert schema.columns[1].role == "number"
    assert 'as cp1252: "£6,135", "Crème".' in files.notes[0]


def test_cp1250_note_shows_misread_word_and_encoding_option_corrects_it(files):
    content = build_table(["Plzeň"]).encode("cp1250")
    files.read(content)
    assert '"Plzeò". If that is wrong, pass --encoding.' in files.notes[0]
    assert files.read(content, encoding="cp1250").get_values("value") == ["Plzeň"] * 20


@pytest.mark.parametrize("value", ["£6,135", "25°C", "5 m³", "Crème", "€5"])
def test_mostly_numeric_cp1252_file_is_decoded_correctly(files, value):
    content = "value,a,b\n" + "".join(f'"{value}",{row / 7:.4f},{-row}\n' for row in range(200))
    assert files.read(content.encode("cp1252")).get_values("value") == [value] * 200
