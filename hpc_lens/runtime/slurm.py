"""Fills slurm/run.sbatch for one run, and hands it to sbatch."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from pathlib import Path

from hpc_lens.errors import HpcLensError, InputError
from hpc_lens.runtime import output

TEMPLATES = Path(__file__).with_name("templates")
JOB = TEMPLATES / "run.sbatch"
USUAL_CORES = 32  # of a node, where SLURM cannot be asked
LONGEST_WARNING = 300  # seconds before the time limit


@dataclass(frozen=True)
class Site:
    """A site.sh, and what it sets."""

    text: str
    partition: str
    account: str
    image: str


def read_site(path: Path | None) -> Site:
    """The given file, else $HPC_LENS_SITE, slurm/site.sh, the user's own, or the defaults."""
    usual = (Path("slurm/site.sh"), Path.home() / ".config/hpc-lens/site.sh", TEMPLATES / "site.sh")
    path = path or Path(os.environ.get("HPC_LENS_SITE") or next(filter(Path.is_file, usual)))
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read the site settings: {error}", path) from error
    report = r'printf "\0%s" "$SBATCH_PARTITION" "$SBATCH_ACCOUNT" "$IMAGE"'
    done = subprocess.run(["bash", "-c", f"{text}\n{report}"], capture_output=True, text=True)
    if done.returncode or done.stdout.count("\0") != 3:
        raise InputError(f"bash cannot run the site settings: {done.stderr.strip()}", path)
    kept = [line for line in text.splitlines() if line.strip() and not line.startswith("#")]
    return Site("\n".join(kept), *done.stdout.split("\0")[1:])


def copy_templates(folder: Path) -> None:
    templates = sorted(TEMPLATES.iterdir())
    output.check_free(*(folder / template.name for template in templates))
    for template in templates:
        output.write_text(folder / template.name, template.read_text())


def cores_per_node(partition: str) -> int:
    """Of the smallest node in these partitions, which commas separate, or in the default one."""
    if not shutil.which("sinfo"):
        return USUAL_CORES
    command = ["sinfo", "--all", "--noheader", "--exact", "--format=%P %c"]
    try:
        lines = subprocess.run(command, capture_output=True, text=True, timeout=5).stdout
    except subprocess.TimeoutExpired:
        return USUAL_CORES
    names = "|".join(map(re.escape, partition.split(",")))
    wanted = rf"(?:{names})\*?" if partition else r"\S+\*"
    return min(map(int, re.findall(rf"^{wanted} (\d+)", lines, re.MULTILINE)), default=USUAL_CORES)


def limit_seconds(time: str) -> int:
    """SLURM's time limit: M, M:S, H:M:S, D-H, D-H:M or D-H:M:S."""
    match = re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", time, re.ASCII)
    if not match:
        raise InputError(f"{time!r} is not a SLURM time limit; write 30, 04:00:00 or 2-12")
    parts = [int(part) for part in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    return 86400 * int(match[1] or 0) + sum(n * k for n, k in zip(parts, units, strict=False))


def warning_seconds(time: str) -> int:
    """How long before this time limit the job is asked to checkpoint."""
    unlimited = time.lower() in ("unlimited", "infinite", "-1")
    minutes = 0 if unlimited else ceil(limit_seconds(time) / 60)  # SLURM rounds up; 0 is no limit
    return min(60 * minutes // 4, LONGEST_WARNING) or LONGEST_WARNING


def directive(option: str) -> str:
    name, equals, value = option.partition("=")
    if not re.fullmatch(r"--[a-z-]+", name) or re.search(r'["\\\x00-\x1f]', value):
        raise InputError(f"cannot pass {option!r} to sbatch; write --name or --name=value")
    return f"#SBATCH {name}{equals}" + (f'"{value}"' if re.search(r"[\s#']", value) else value)


def job_options(values: Mapping[str, object]) -> list[str]:
    """The template's options for sbatch, with these values in place of its own."""
    options = dict(re.findall(r"^#SBATCH --([a-z-]+)(.*)$", JOB.read_text(), re.MULTILINE))
    options |= {name: f"={value}" for name, value in values.items() if value}
    return [f"--{name}{value}" for name, value in options.items()]


def job_script(
    options: Sequence[str], variables: Mapping[str, str | Sequence[str]], site: Site
) -> str:
    """The template, with these #SBATCH options and shell variables, and the site's lines in it."""
    body = JOB.read_text().partition("# End of site settings.\n")[2]
    lines = ["#!/bin/bash", *map(directive, options)]
    lines += ["", "# Site settings.", site.text, "", "# This run."]
    for name, value in variables.items():
        text = shlex.quote(value) if isinstance(value, str) else f"({shlex.join(value)})"
        lines.append(f"{name}={text}")
    return "\n".join([*lines, body])


def own_program() -> list[str]:
    """This installation, which a job's PATH may not lead to. -P keeps the job's folder out."""
    return [sys.executable, "-P", "-m", "hpc_lens"]


def sbatch(script: str, options: Sequence[str], site: Site) -> str:
    """Submit a script, and return the job's id."""
    if not shutil.which("sbatch"):
        raise HpcLensError("sbatch is not on PATH. Submit from a login node, or use --dry-run")
    # SBATCH_ variables override a script's own options, but not those on the command line.
    command = f"{site.text}\nexec sbatch --parsable {shlex.join(options)}"
    done = subprocess.run(["bash", "-c", command], input=os.fsencode(script), capture_output=True)
    if done.returncode:
        raise HpcLensError(f"SLURM refused the job: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout).split()[-1].split(";")[0]
