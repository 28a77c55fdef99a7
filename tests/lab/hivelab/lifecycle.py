"""Makes, starts and deletes a whole lab."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import downloads, kafka, postgres, services, settings
from .errors import LabError
from .layout import PORT_COUNT, SIDES, Lab
from .network import free_ports, has_only_loopback
from .releases import Release


def fetch(releases: list[Release]) -> None:
    """Downloads all that a lab of these releases needs, so that it can start without a network."""
    downloads.postgres_programs()
    downloads.jdk_programs(downloads.SERVER_JDK)
    for library in ("kafka", "hadoop"):
        downloads.class_path(library)
    for release in releases:
        downloads.jdk_programs(release.jdk)
        downloads.class_path(f"hive-{release.version}")
        downloads.schema_scripts(release)


def up(lab: Lab) -> None:
    """Creates the lab if need be, and starts what is not running."""
    _check_releases(lab)
    if not Lab.exists(lab.dir):
        _create(lab)
    for stage in lab.stages():
        services.start(lab, stage)


def down(lab: Lab) -> None:
    for stage in reversed(lab.stages()):
        for service in stage:
            services.kill(lab, service)
    shutil.rmtree(lab.dir)


@contextmanager
def temporary(storage: str = "hdfs") -> Iterator[Lab]:
    """A running lab on free ports, deleted afterwards."""
    directory = Path(tempfile.mkdtemp(prefix="hive-lab-")).resolve()
    lab = Lab(str(directory), free_ports(PORT_COUNT), storage=storage)
    try:
        up(lab)
        yield lab
    finally:
        if directory.exists():
            down(lab)


def _check_releases(lab: Lab) -> None:
    if not lab.release("source").logs_events:
        raise LabError(f"Hive {lab.source} can only be a target: the lab has no notification listener for it")
    for release in map(lab.release, SIDES):
        if release.binds_every_interface and not has_only_loopback():
            raise LabError(
                f"the Hive {release.version} metastore takes anyone's calls on every interface: "
                "start it in a network namespace that has only `lo` (see the lab's README)"
            )


def _create(lab: Lab) -> None:
    if lab.path().exists() and any(lab.path().iterdir()):
        raise LabError(f"{lab.dir} is not empty, and `lab down` would delete it: choose another with --dir")
    fetch([lab.release(side) for side in SIDES])
    lab.path("tmp").mkdir(parents=True)
    lab.save()
    try:
        postgres.initialise(lab)
        services.start(lab, ["postgres"])
        kafka.initialise(lab)
        for side in SIDES:
            settings.write(lab, side)
            postgres.create_metastore_database(lab, side)
    except BaseException:
        down(lab)  # the next `up` would take half a lab for a whole one
        raise
