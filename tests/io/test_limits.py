import gzip
import sys
import zipfile

import fresh_process
import pytest

from nearkin.io import limits

# The address space that a process may add once its libraries are loaded.
SCRIPT = """
    import os, resource, sys
    import nearkin.io.csv_reader, nearkin.io.xlsx_reader
    from nearkin.errors import InputError
    from nearkin.io.table_reader import open_table

    with open("/proc/self/statm") as sizes:
        cap = int(sizes.read().split()[0]) * resource.getpagesize() + 200 * 2**20
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    for name in sorted(os.listdir()):
        try:
            with open_table(name) as table:
                table.read_all()
        except InputError as error:
            print(error)
"""
MEBIBYTE = 2**20


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux caps the address space.")
def test_file_past_limit_raises_within_memory_cap(files):
    files.write("a," * limits.MAX_COLUMNS + "a\n" + "1," * limits.MAX_COLUMNS + "1\n", "1.csv")
    files.write("a,b\n1," + "x" * (limits.MAX_CELL_LENGTH + 1), "2.csv")
    # Gzip members can be concatenated, so gigabytes are compressed quickly.
    files.write(gzip.compress(b"a,b\n") + gzip.compress(b"1,2\n" * MEBIBYTE) * 1000, "3.csv.gz")
    with zipfile.ZipFile("4.xlsx", "w") as archive:
        archive.writestr("xl/worksheets/sheet1.xml", "")
        archive.infolist()[0].file_size = limits.MAX_XLSX_BYTES + 1
    errors = fresh_process.wait_for_output(fresh_process.start_process(SCRIPT)).splitlines()
    causes = ["limit is 16,384", "cell is longer", "500 times its size", "1,024 MiB"]
    assert [cause in error for cause, error in zip(causes, errors, strict=True)] == [True] * 4
