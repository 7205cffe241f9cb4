"""python -m torch_indexops run."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import torch_indexops

IS_ON = """
def is_on():
    import torch
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        torch.ones(2, 2).triu()
    return "copy_cpu" in [event.name for event in profile.events()]
"""
DESCRIBE = f"""
import json, sys
had_torch = "torch" in sys.modules
{IS_ON}
facts = [sys.argv, sys.path, __name__, had_torch, sys.flags.optimize, getattr(sys, "customized", None), input()]
print(json.dumps([facts, is_on()]))
sys.exit(7)
"""
WORKERS = f"""
import multiprocessing
{IS_ON}
def work():
    assert is_on()

if __name__ == "__main__":
    assert is_on() and is_on()
    for method in ("spawn", "forkserver", "fork"):
        worker = multiprocessing.get_context(method).Process(target=work)
        worker.start()
        worker.join()
        assert worker.exitcode == 0
"""
RUN = ["-m", "torch_indexops", "run"]


@pytest.fixture
def python(tmp_path):
    paths = [
        Path(torch_indexops.__file__).parent.parent,
        tmp_path / "site",
        *filter(None, [os.environ.get("PYTHONPATH")]),
    ]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths)), "OMP_NUM_THREADS": "1"}

    def run(*arguments, program=""):
        (tmp_path / "program.py").write_text(program)
        return subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env=environment,
            input="typed",
            capture_output=True,
            text=True,
            timeout=300,
        )

    return run


@pytest.mark.parametrize("program", [["program.py"], ["-m", "program"]], ids=" ".join)
def test_the_program_sees_no_difference_but_the_switch(python, program, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("import sys; sys.customized = True")
    arguments = [*program, "--report", "-m", "two words", "--", "", "-h"]
    plain, launched = (python("-O", *launcher, *arguments, program=DESCRIBE) for launcher in ([], RUN))
    assert (plain.returncode, launched.returncode) == (7, 7), launched.stderr
    facts, was_on = json.loads(plain.stdout)
    assert json.loads(launched.stdout) == [facts, True] and not was_on
    assert "torch_indexops" not in launched.stderr


def test_workers_run_under_the_switch_and_report_their_own_calls(python):
    result = python(*RUN, "--report", "program.py", program=WORKERS)
    assert result.returncode == 0, result.stderr
    assert [line.split()[1] for line in result.stderr.splitlines() if line.startswith("triu")] == ["1", "1", "1", "2"]


@pytest.mark.parametrize("is_outside", [False, True], ids=["inside torchrun", "around torchrun"])
def test_torchrun(python, is_outside):
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    program = f"import os, sys\n{IS_ON}\nsys.stdout.write(f'{{os.environ[\"RANK\"]}} {{is_on()}} {{sys.argv[1:]}}\\n')"
    result = python(*([*RUN, *torchrun] if is_outside else [*torchrun, *RUN]), "program.py", "x", program=program)
    assert sorted(result.stdout.splitlines()) == ["0 True ['x']", "1 True ['x']"], result.stderr


def test_the_options_reach_a_program_that_imports_the_package_first(python):
    program = "import torch_indexops; print(torch_indexops._switch.current_settings()); raise KeyError('own')"
    result = python(*RUN, "--keep-half", "--without", "nonzero", "--report", "program.py", program=program)
    assert "keep_half=True, resize=True" in result.stdout and "nonzero=False" in result.stdout
    assert result.returncode == 1 and "KeyError: 'own'" in result.stderr and "No call ran" in result.stderr


def test_a_program_may_set_the_variables_of_its_own_builds(python):
    program = f"import os; os.environ.update(TORCH_EXTENSIONS_DIR='own', CXX='false')\n{IS_ON}\nassert is_on()"
    result = python(*RUN, "program.py", program=program)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["program.py"], "invalid choice"), (["run"], "expected a script"), (["run", "--fast", "program.py"], "--fast")],
    ids=str,
)
def test_an_unknown_argument_is_an_error(python, arguments, message):
    result = python("-m", "torch_indexops", *arguments, program="print('ran')")
    assert (result.returncode, result.stdout) == (2, "") and message in result.stderr
