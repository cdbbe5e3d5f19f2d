"""A version is the same in every process."""

import pytest

from .projects import python, write

STEPS = """
    import collections, dataclasses, enum, logging, pathlib, re, textwrap, threading, typing
    import pydantic

    class Colour(enum.Flag):
        RED = 1
        BLUE = 2

    class Model(pydantic.BaseModel):
        tags: set[str] = pydantic.Field(default_factory=set, description="Tags")

    @dataclasses.dataclass
    class Settings:
        model: Model = dataclasses.field(default_factory=Model)
        marker: object = object()

    class Point(typing.NamedTuple):
        x: typing.Optional[int] = None

    WORDS = {"a", "b", "c", frozenset({"d", "e"}), Colour.RED, Colour.BLUE}
    MANY = {str(n) for n in range(1000)}
    THINGS = [Settings(), Point(), pathlib.Path("a"), re.compile("a"), threading.Lock()]
    THINGS.append(collections.deque([1]))
    WRAPPER, LOG, CALLS = textwrap.TextWrapper(width=5), logging.getLogger(__name__), []

    def step(x: int, point: Point | None = None):
        import helpers
        CALLS.append(Colour.RED | Colour.BLUE)
        LOG.debug(WRAPPER.fill(helpers.name()))
        return x in {"p", "q", "r"} or len(WORDS) + len(MANY) + len(THINGS)

    def report(send):
        import json, loading
        print(json.dumps([send(loading.version, loading.load(step)) for _ in range(2)]))

    if __name__ == "__main__":
        report(lambda function, workflow: function(workflow))
"""

ON_A_POOL = """
import concurrent.futures, multiprocessing, steps
with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context({!r})) as pool:
    steps.report(lambda function, workflow: pool.submit(function, workflow).result())
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    write(folder, steps=STEPS, helpers="def name(): return 'a'")
    return folder


@pytest.fixture(scope="module")
def as_a_script(folder):
    first, second = python(folder, "steps.py")
    assert first == second
    return first


@pytest.mark.parametrize(
    "program",
    [
        "import helpers, steps; steps.report(lambda function, workflow: function(workflow))",
        ON_A_POOL.format("spawn"),
    ],
    ids=["imported", "pickled"],
)
def test_another_process_has_the_same_version(folder, as_a_script, program):
    assert python(folder, "-c", program, seed=1) == [as_a_script] * 2


def test_a_function_that_travels_without_its_source(tmp_path):
    pytest.importorskip("cloudpickle")
    sending = """
        import cloudpickle, json, loading, textwrap
        WRAPPER = textwrap.TextWrapper(width=5)
        workflow = loading.load(lambda x: WRAPPER.fill("a"))
        open("sent", "wb").write(cloudpickle.dumps(workflow))
        print(json.dumps(loading.version(workflow)))
    """
    write(tmp_path, sending=sending)
    here = python(tmp_path, "sending.py")
    (tmp_path / "sending.py").unlink()
    taking = (
        "import json, loading, pickle; print(json.dumps(loading.version(pickle.load(open('sent', 'rb')))))"
    )
    assert python(tmp_path, "-c", taking) == here


def test_a_plain_run_hashes_no_code_and_looks_up_no_package(tmp_path):
    write(tmp_path)
    program = (
        "import json, loading, sys; loading.load(lambda x: x).run().output; print(json.dumps([*sys.modules]))"
    )
    assert not {"hashlib", "importlib.metadata"} & set(python(tmp_path, "-c", program))
