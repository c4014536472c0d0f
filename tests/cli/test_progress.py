import time
import warnings

from ebrank.cli import progress


def test_quick_work_is_silent(capsys):
    with progress.show_progress() as shown:
        assert list(shown.through("Reading", ["ab", "c"])) == ["ab", "c"]
    assert (shown.done, *capsys.readouterr()) == (3, "", "")


def test_long_work_shows_on_standard_error(capsys, monkeypatch):
    monkeypatch.setattr(progress, "LOG_PACE", (0, 0.01))
    out = err = ""
    with progress.show_progress() as shown:
        shown.start("Writing", total=10)
        shown.done = 5
        for _ in range(1000):
            time.sleep(0.01)
            captured = capsys.readouterr()
            out, err = out + captured.out, err + captured.err
            if "Writing:  50%" in err:
                break
    assert "Writing:  50%" in err
    assert out == ""


def test_warnings_follow_the_work(monkeypatch):
    said = []
    with warnings.catch_warnings(action="always"):
        warnings.showwarning = lambda message, *_: said.append(str(message))
        with progress.show_progress():
            warnings.warn("twice", stacklevel=1)
            warnings.warn("twice", stacklevel=1)
            assert said == []
    assert said == ["twice"]
