import bz2
import functools
import gzip
import http.server
import threading
import zipfile
from pathlib import Path

from data_prep.download import SOURCES, download


def test_each_set_is_converted_and_one_failure_costs_only_its_own(tmp_path):
    (site := tmp_path / "site").mkdir()
    (site / "mnist.bz2").write_bytes(bz2.compress(b"5 153:3\n"))
    (site / "mnist.t.bz2").write_bytes(bz2.compress(b"7 203:84\n")[:-9])
    (site / "InstEval.csv").write_bytes(b"rownames,s,d,y\n1,1,1002,5\n")
    (site / "Norris.dat").write_bytes(b"Data: y x\n")
    with zipfile.ZipFile(site / "sms+spam+collection.zip", "w") as archive:
        archive.writestr("SMSSpamCollection", "ham\tHello\n")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        here = {
            name: source._replace(
                url=f"http://127.0.0.1:{server.server_port}/{Path(source.url).name}"
            )
            for name, source in SOURCES.items()
        }
        failures = download(tmp_path / "data", here)
        server.shutdown()
    stored = {file.name: file.read_bytes() for file in (tmp_path / "data").glob("*/*")}
    assert stored.pop("Norris.dat") == b"Data: y x\n"
    assert {name: gzip.decompress(content) for name, content in stored.items()} == {
        "mnist.gz": b"5 153:3\n",
        "InstEval.csv.gz": b"s,d,y\n1,1002,5\n",
        "SMSSpamCollection.tsv.gz": b"ham\tHello\n",
    }
    assert len(failures) == len(SOURCES) - 4
