"""A broker comes back without the end of a log, as after an unclean election, and the log regrows.

One restart serves all the tests, so each is a generator: it runs up to its `yield`, which names the
offset at which its topic is to be cut, and goes on after the restart.
"""

import shutil
import struct
import uuid
from dataclasses import dataclass

import pytest
from kafka_jobs import IDS, OFTEN, Job, Table, follow_advice
from kafka_topics import Topic, await_markers, begin
from support.calve import Calve


def cut(folder, offset):
    """Removes a partition's batches from `offset` on, and the files that the broker can rebuild."""
    (log,) = folder.glob("*.log")
    data, size = log.read_bytes(), 0
    while size < len(data) and (batch := struct.unpack_from(">qi", data, size))[0] < offset:
        size += 12 + batch[1]
    log.write_bytes(data[:size])
    for pattern in ("*index", "*.snapshot"):
        for file in folder.glob(pattern):
            file.unlink()


@dataclass
class Scene:
    calve: Calve
    topic: Topic
    table: Table
    jobs: list[Job]

    def start(self, *flags, table=None):
        args = ("ingest", self.topic.url, table or self.table, *IDS, "--job=j", *flags)
        self.jobs.append(Job(self.calve, self.calve.folder / f"{len(self.jobs)}.log", args, {}))
        return self.jobs[-1]

    def drain(self, code=0, table=None):
        return self.start("--until-end", table=table).ends(code)

    def fill(self):
        """Offsets 0 to 99 have the ids 0 to 99, and a batch starts at 90."""
        self.topic.add(90)
        self.topic.add(10)

    def accept(self, log, table=None):
        assert "written again from offset 90, before the" in log
        follow_advice(self.calve, table or self.table, log)


def stopped(scene, regrown=30):
    scene.fill()
    scene.drain()
    yield 90
    scene.topic.add(regrown)
    log = scene.drain(code=1)
    scene.table.assert_holds(range(100))
    scene.accept(log)
    scene.drain()
    scene.table.assert_holds(scene.topic.ids)


def regrown_to_the_stored_offset(scene):
    yield from stopped(scene, 10)


def regrown_to_before_the_stored_offset(scene):
    yield from stopped(scene, 5)


def running(scene, has_read=True):
    scene.fill()
    if not has_read:
        scene.drain()
    # The job keeps its partition, so it does not look at the stored offset again by itself.
    job = scene.start(*OFTEN, "-Xsession.timeout.ms=120000").consuming()
    job.fills(scene.table, 100)
    job.pause()
    yield 90
    scene.topic.add(30)
    job.resume()
    log = job.ends(1)
    scene.table.assert_holds(range(100))
    scene.accept(log)


def running_with_no_record_so_far(scene):
    yield from running(scene, has_read=False)


def started_at_the_end(scene):
    scene.fill()
    scene.start("--until-end", "--start=latest").ends()
    yield 90
    scene.topic.add(30)
    scene.accept(scene.drain(code=1))


def set_past_the_gap(scene):
    scene.fill()
    scene.drain()
    yield 90
    later = scene.topic.add(30)
    scene.calve.run("job", scene.table, "set", "j", f"{scene.topic.name}/0=105")
    scene.drain()
    scene.table.assert_holds([*range(100), *later[15:]])


def cut_after_the_stored_offset(scene):
    read = scene.topic.add(90)
    scene.drain()
    scene.topic.add(10)
    yield 90
    later = scene.topic.add(30)
    scene.drain()
    scene.table.assert_holds(read + later)


def not_cut_with_an_aborted_transaction_in_the_new_epoch(scene):
    scene.fill()
    scene.drain()
    yield None
    begin(scene.topic, range(500, 505)).abort_transaction()
    await_markers(scene.topic, {0: 106})
    scene.drain()
    scene.topic.add(10)
    scene.drain()
    scene.table.assert_holds(scene.topic.ids)


def routed(scene, is_floor_behind=False):
    folder, template = scene.calve.folder / "w", "w/{topic}"
    table = Table(scene.calve, scene.table.duck, folder / scene.topic.name)
    scene.topic.add(80)
    scene.drain(table=template)
    shutil.copytree(folder / "calve_job", scene.calve.folder / "floor")
    scene.topic.add(10)
    scene.topic.add(10)
    scene.drain(table=template)
    if is_floor_behind:
        # As after a crash between the table's commit and the job table's.
        shutil.rmtree(folder / "calve_job")
        shutil.move(scene.calve.folder / "floor", folder / "calve_job")
    yield 90
    scene.topic.add(30)
    log = scene.drain(code=1, table=template)
    table.assert_holds(range(100))
    scene.accept(log, table if is_floor_behind else folder / "calve_job")
    scene.drain(table=template)
    table.assert_holds(scene.topic.ids)


def routed_with_a_table_ahead_of_the_job(scene):
    yield from routed(scene, is_floor_behind=True)


STORIES = [
    stopped,
    regrown_to_the_stored_offset,
    regrown_to_before_the_stored_offset,
    started_at_the_end,
    set_past_the_gap,
    cut_after_the_stored_offset,
    not_cut_with_an_aborted_transaction_in_the_new_epoch,
    routed,
    routed_with_a_table_ahead_of_the_job,
    running,
    running_with_no_record_so_far,
]


@pytest.fixture(scope="module")
def begun(broker, admin, binary, duck, tmp_path_factory):
    """The rest of each story, once the broker has restarted."""
    jobs, rests, cuts = [], {}, []
    try:
        for story in STORIES:
            calve = Calve(binary, tmp_path_factory.mktemp("cut"))
            topic = Topic(broker.address, admin, f"t{uuid.uuid4().hex[:8]}", 1, {})
            rests[story] = story(Scene(calve, topic, Table(calve, duck, calve.folder / "t"), jobs))
            cuts.append((topic, next(rests[story])))
            topic.producer.close()
        broker.stop()
        for topic, offset in cuts:
            if offset is not None:
                cut(broker.folder / "data" / f"{topic.name}-0", offset)
        broker.start()
        for topic, _ in cuts:
            topic.connect()
        yield rests
    finally:
        for job in jobs:
            job.process.kill()
            job.process.wait()


@pytest.mark.parametrize("story", STORIES)
def test_a_job_stops_only_if_its_offset_is_past_the_cut(begun, story):
    assert next(begun[story], "the end") == "the end"
