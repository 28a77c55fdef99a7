"""Builds the commands that run Java programs, compiling the lab's own on first use."""

from pathlib import Path

from .commands import Command, run
from .downloads import LAB_SOURCES, SERVER_JDK, cached, class_path, digest, jdk_programs
from .layout import Lab

_OPENED_PACKAGES = (
    "java.io",
    "java.lang",
    "java.lang.reflect",
    "java.net",
    "java.nio",
    "java.time",
    "java.util",
    "java.util.concurrent",
    "java.util.concurrent.atomic",
    "java.util.regex",
    "sun.nio.ch",
)

# The two that are off complain about the libraries' manifests and annotations, not about our code.
_LINTS = ("-Xlint:all,-path,-classfile", "-Werror")


def compiled(program: str, library: str, jdk: int) -> Path:
    source = LAB_SOURCES / "java" / f"{program}.java"

    def build(folder: Path) -> None:
        folder.mkdir()
        run([jdk_programs(jdk) / "javac", *_LINTS, "-proc:none", "-cp", class_path(library), "-d", folder, source])

    return cached(f"{program}-{library}-{digest(source)}", build)


def program(lab: Lab, main_class: str, library: str, *, side: str | None = None, jdk: int = SERVER_JDK) -> Command:
    """Runs a class of `library`, or one from java/ if it has no package, with the settings of `side`."""
    settings = [lab.conf_dir(side)] if side else []
    own_classes = [] if "." in main_class else [compiled(main_class, library, jdk)]
    opens = [f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in _OPENED_PACKAGES if jdk > 8]
    return [
        jdk_programs(jdk) / "java",
        "-Xmx2g",
        "-XX:+UseSerialGC",
        "-Djava.net.preferIPv4Stack=true",
        f"-Djava.io.tmpdir={lab.path('tmp')}",
        *opens,
        "-cp",
        ":".join(map(str, [*settings, *own_classes, class_path(library)])),
        main_class,
    ]


def hive_program(lab: Lab, side: str, main_class: str) -> Command:
    release = lab.release(side)
    return program(lab, main_class, f"hive-{release.version}", side=side, jdk=release.jdk)
