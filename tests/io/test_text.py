"""Files as people save them."""

import bz2
import csv
import gzip
import io
import lzma

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from ebrank import EbrankWarning, InputError, read
from ebrank.io.files import text
from ebrank.io.files.lines import is_regular, line_ends
from ebrank.io.reading import open_study

pytestmark = pytest.mark.filterwarnings("ignore:The ids repeat")

CLEAN = "id,estimate,se\n007,1234.5,0.25\nNA,-0.75,1.125\nSEPT2,2,3\n1e5,0.5,4\nZoë,1e-3,5\n"
TABS = CLEAN.replace(",", "\t")
SAVED = {
    "tabs": TABS,
    "semicolons": CLEAN.replace(",", ";").replace(".", ","),
    "grouped points": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "grouped commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "true minus": CLEAN.replace("-0", "−0"),
    "percent": CLEAN.replace("0.25", "25%"),
    "pipes": CLEAN.replace(",", "|"),
    "aligned": " " + CLEAN.replace(",", "   ").replace("\n", " \n "),
    "padded": CLEAN.replace(",", " , "),
    "mixed separators": TABS.replace("\t", " ", 2),
    "quoted": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "capitals": CLEAN.replace("id,estimate,se", "ID,Estimate,SE"),
    "title": 'Estimate and SE, by 5" unit\n,,\n\n' + CLEAN,
    "excel hint": "sep=,\n" + CLEAN,
    "hash header": "## note\n#" + TABS,
    "broken header cell": CLEAN.replace(",se", ',"standard\nerror"'),
    "printed by R": CLEAN.replace("id,estimate,se", "  Estimate Std. Error").replace(",", "  "),
    "row names": CLEAN.removeprefix("id,").replace(",", " "),
    "empty rows": CLEAN.replace("\nNA", "\n\n,,\nNA") + ",,\n",
    "trailing separators": CLEAN.replace("\n", ",\n").replace("se,", "se"),
    "no last line break": CLEAN.rstrip(),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": TABS.encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "gzip members": gzip.compress(CLEAN[:25].encode()) + gzip.compress(CLEAN[25:].encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("way", SAVED)
def test_the_same_table_however_it_was_saved(way, save):
    data = read(save(SAVED[way]))
    assert list(data.unit) == ["007", "NA", "SEPT2", "1e5", "Zoë"]
    assert_array_equal(data.estimate, [1234.5, -0.75, 2, 0.5, 1e-3])
    assert_array_equal(data.se, [0.25, 1.125, 3, 4, 5])


@pytest.mark.parametrize("separator", [",", "\t", " "])
@given(ids=st.lists(st.text('ab ,\t"#^x\n', max_size=5).map("{}z".format), min_size=1, max_size=9))
def test_any_id_survives_quoting_across_blocks(separator, ids, tmp_path_factory):
    content = io.StringIO()
    quoting = csv.QUOTE_NONNUMERIC if separator == " " else csv.QUOTE_MINIMAL
    writer = csv.writer(content, delimiter=separator, quoting=quoting, lineterminator="\n")
    writer.writerows([("gene", "b", "se"), *((name, n, 1) for n, name in enumerate(ids))])
    path = tmp_path_factory.getbasetemp() / "quoted.txt"
    path.write_text(content.getvalue())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "BLOCK_BYTES", 30)
        assert [name for batch in open_study(path).batches() for name in batch["id"]] == ids


@given(st.lists(st.text("a,", max_size=150), min_size=1, max_size=5))
def test_cells_are_counted_as_by_splitting(lines):
    block = "".join(f"{line}\n" for line in lines).encode()
    widths = {line.count(",") + 1 for line in lines}
    assert is_regular(block, line_ends(block), ",", max(widths)) == (len(widths) == 1)


def test_stray_quotes_swallow_no_rows(save):
    path = save('id\tb\tse\n5" disk\t1\t1\n"open\t2\t1\nplain\t3\t1\n3" nail\t4\t1\n')
    assert list(read(path).unit) == ['5" disk', '"open', "plain", '3" nail']


def test_repeated_headers_are_skipped_and_counted(save):
    with pytest.warns(EbrankWarning, match="Skipped 2 repeated headers"):
        assert read(save(f"#{TABS}" * 3)).sizes["unit"] == 15


@pytest.mark.parametrize("second", ["id,se,b,n", "n,b,se,id", "id,n,b,se"])
def test_joined_files_with_another_column_order_are_refused(second, save):
    with pytest.raises(InputError, match="change order"):
        read(save(f"id,b,se,n\na,1,2,3\n{second}\n4,5,6,7\n"))


def test_unusable_rows_keep_their_places_and_say_why(save):
    path = save("id,b,se\na,NA,1\na,1,\na,inf,1\na,1,0\na,1,-1\na,withheld,1\na,1,1\n")
    with pytest.warns(EbrankWarning, match="1 cell with words"):
        data = read(path)
    assert list(np.isnan(data.estimate + data.se)) == [True] * 6 + [False]
    assert list(data.status[1:4]) == ["missing se", "infinite estimate", "se not positive"]


def test_a_row_of_totals_is_not_a_unit(save):
    with pytest.warns(EbrankWarning, match="total"):
        assert list(read(save("id,b,se\na,1,1\nb,2,1\nTotal,3,2\n")).unit) == ["a", "b"]
    with pytest.warns(EbrankWarning, match="average"):
        assert read(save("id,b,se\na,1,1\nb,2,1\nOverall (I² = 0%),1.5,0.7\n")).sizes["unit"] == 2
    with pytest.warns(EbrankWarning, match="taken as a unit"):
        assert read(save("id,b,se\nBP,1,1\nShell,2,1\nTotal,1.4,2\n")).sizes["unit"] == 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,b,se,n\na,1,1,1\nb,2,2\nc,3,3,3\n", "Line 3 .* 3 cells and not 4"),
        ("id,b,se,n\na,1,1,1\nb,2,2,2,2\nc,3,3\nd,4,4,4\n", "Line 3 .* 5 cells"),
        ("id,b,se\na,1,5,2\nb,2,5,3\n", "Line 2 .* 4 cells"),
        ("title\n\n id  b  se\n a  1  1\n b  2 2\n c  3", "Line 6"),
        ('id,b,se\na,"1,234",1\n', "Row 1 has '1,234' in b"),
        ("id,b,se\na,1,1\nb,1.2.3,1\n", "Row 2 has '1.2.3' in b"),
        ("id,b,se\na,1,(0.2)\n", r"'\(0.2\)' in se"),
        (gzip.compress(CLEAN.encode() * 9, mtime=0)[:-12], "truncated or damaged by byte"),
        ("\n\n", "is empty"),
        (bytes(range(256)), "binary"),
        (b"PK\x03\x04rest", "workbook"),
        (b"PAR1rest", "Parquet"),
        ("id,b,se\n" + "a" * (3 << 20), "over 1 MB"),
        ("id,b,se" + ",x" * 10_000, "over 10,000 columns"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_fault_is_named_with_its_place(content, message, save):
    with pytest.raises(InputError, match=message) as raised:
        read(save(content))
    assert "\n" not in str(raised.value)


def test_places_are_right_far_into_a_file(save, monkeypatch):
    monkeypatch.setattr(text, "HEAD_BYTES", 500)
    monkeypatch.setattr(text, "BLOCK_BYTES", 500)
    rows = "title\nid,b,se\n" + "a,1.25,1.25\n" * 300
    with pytest.raises(InputError, match="Line 303 "):
        read(save(rows + "b,1\n"))
    with pytest.raises(InputError, match="Row 301 "):
        read(save(rows + "b,1x,1\n"))


def test_a_file_cut_inside_its_last_cell_is_pointed_out(save):
    with pytest.warns(EbrankWarning, match="may be truncated"):
        read(save("id,b,se\n" + "a,1,0.125\n" * 60 + "b,1,0.1"))


def test_a_row_of_units_is_skipped(save):
    with pytest.warns(EbrankWarning, match="row of units"):
        assert list(read(save("id,b,se\n,(kg/m2),(kg/m2)\na,1,1\n")).unit) == ["a"]


def test_a_repeated_header_may_differ_in_case(save):
    with pytest.warns(EbrankWarning, match="1 repeated header"):
        assert list(read(save("id,beta,se\na,1,1\nID,BETA,SE\nb,1,1\n")).unit) == ["a", "b"]


@pytest.mark.parametrize(
    "footer",
    [
        "Source: the registry, 2023\n* fewer than five cases\n",
        "\nFigures are provisional\nand may be revised\n",
        ",,\nNotes: provisional,,\nand may be revised,,\n",
    ],
)
def test_footnotes_are_skipped_and_counted(footer, save):
    with pytest.warns(EbrankWarning, match="2 lines of comments or footnotes"):
        assert list(read(save("id,b,se\na,1,1\nb,,\n" + footer)).unit) == ["a", "b"]


def test_a_row_cut_inside_its_id_is_no_footnote(save):
    with pytest.raises(InputError, match=r"Line 3 .* truncated"):
        read(save("id,b,se\na,1,1\nSt Mary of the"))


@pytest.mark.filterwarnings("ignore:Skipped 1 row of units")
@pytest.mark.parametrize(
    "content",
    [
        "Area,Index,Estimate,Lower 95% CI,Upper 95% CI\na,7,1,0.02,1.98\n",
        "id,Change from baseline (95% CI)\na,1 (95% CI 0.02 to 1.98)\n",
        "id\tMean difference (95% CI)\tP\na\t1 (0.02 to 1.98)\t0.0455\n",
        "id, Mean difference (95% CI), P\na, 1 (0.02 to 1.98), 0.0455\n",
        "id;Mean, kg;SE, kg\na;1,0;0,5\n",
        "id,Estimate,95% CI,\n,,Lower,Upper\na,1,0.02,1.98\n",
        "| id | b | se |\n|:---|---:|---:|\n| a | 1† | 0.5 |\n",
    ],
)
def test_headers_as_reports_have_them(content, save):
    data = read(save(content))
    assert list(data.unit) == ["a"]
    assert [data.estimate.item(), data.se.item()] == pytest.approx([1, 0.5], rel=1e-3)
