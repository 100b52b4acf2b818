"""A route's records as one file or one folder of tasks, with a manifest that gives the same bytes later."""

import base64
import hashlib
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from io import BufferedRandom
from pathlib import Path
from typing import Literal

import orjson
from pydantic import ValidationError

from assayline.console.actions.export_target import is_stream, manifest_path
from assayline.console.actions.located import located, refuse_unknown
from assayline.console.actions.removal import Removal
from assayline.console.actions.results import Results
from assayline.console.actions.scan_reader import ScanReader, place_of
from assayline.console.actions.where import OutputPart, Where, parsed_parts
from assayline.schemas.config.pipeline import Config
from assayline.schemas.envelope import Output, one_line, pack
from assayline.schemas.errors import UserError
from assayline.schemas.manifest import Manifest, Selection
from assayline.schemas.record import Parser
from assayline.schemas.verdict import ROUTES, Route
from assayline.streams import routes as outputs
from assayline.streams.files.atomic import replacing
from assayline.streams.files.listing import kind_by_name
from assayline.streams.files.other_formats import by_name
from assayline.streams.locations import EVERY, Only
from assayline.streams.store import Log, Positions


def selection(
    config: Config, route: Route, out: Path, where: str | None, verdicts: bool, harbor: bool = False, only: Only = EVERY
) -> Selection:
    if harbor:
        if verdicts or str(out) == "-" or kind_by_name(out.name) or (out.exists() and not out.is_dir()):
            raise UserError("--format harbor writes task folders, so --out must be a folder, with no --verdicts")
    elif out.is_dir():
        raise UserError(f"{out} is a folder; name a .jsonl or .parquet file, or add --format harbor")
    elif out.suffix.lower() in (".gz", ".zst") or kind_by_name(out.name) in ("csv", "arrow") or by_name(out.name):
        raise UserError(f"cannot write {out}: export writes .jsonl or .parquet")
    return Selection(
        route=route,
        file_format="harbor" if harbor else "parquet" if out.suffix.lower() == ".parquet" else "jsonl",
        verdicts=verdicts,
        where=where,
        runs=sorted({*only.runs}),
        crawls=sorted({*only.crawls}),
        **config.model_dump(include={"format", "fields", "columns"}),
    )


def read_manifest(path: Path) -> Manifest:
    try:
        return Manifest.model_validate_json(path.read_bytes())
    except ValidationError as error:
        problem = error.errors()[0]
        raise UserError(f"{path} is not a manifest of version 1 to 4: {problem['loc']}: {problem['msg']}") from None


def check_origin(results: Results, like: Manifest) -> None:
    if like.store != results.store.id:
        raise UserError(f"the manifest is of another pipeline or folder (named {like.pipeline}, id {like.store})")


def wait(results: Results, show: Callable[[int, float | None], None]) -> None:
    """Until the workers of a live pipeline have decided what was published before now."""
    if results.live:
        from assayline.console.actions.export_wait import until_decided

        results.call(until_decided(results.kafka, show))


def export(
    results: Results,
    chosen: Selection,
    out: Path,
    like: Manifest | None,
    show: Callable[[int, None], None],
    scan: ScanReader | None = None,
    removal: Removal | None = None,
) -> Manifest:
    """Writes the file whole or not at all. With `like`, only if it is the file that this manifest describes.

    The caller has `claimed` the file. `scan` gives the records of results that keep none.
    """
    if like:
        cut = outputs.Cut(_by_log(like.start_offsets), _by_log(like.end_offsets))
    elif scan:
        cut = outputs.Cut({}, {})
    else:
        cut = results.call(outputs.cut(results.store, ROUTES if removal else [chosen.route]))
    configs, count, only = set(), 0, Only(chosen.runs, chosen.crawls)
    version: Literal[1, 2, 3, 4] = (
        4 if any(only) else 3 if scan or removal else 2 if chosen.file_format == "parquet" else 1
    )

    def every_record() -> Iterator[OutputPart]:
        return scan.parts() if scan else parsed_parts(results.latest(at=cut), Parser(chosen.format, chosen.fields))

    def chosen_outputs() -> Iterator[Output]:
        nonlocal count
        where, runs, crawls = _where(chosen), set(only.runs), set(only.crawls)
        if removal:
            found = removal.filter(every_record, chosen.route, where)
        else:
            found = where.filter(scan.on([chosen.route]) if scan else located(results, [chosen.route], only, cut))
        for count, output in enumerate(found, 1):
            configs.add(output.verdict["config"])
            runs.discard(output.verdict["run_id"])
            crawls.discard(output.verdict["crawl"])
            if count % 1000 == 0:
                show(count, None)
            yield output
        if not like:
            refuse_unknown(results, Only(runs, crawls), scan)

    version = like.version if like else version
    with _drafted(chosen_outputs(), chosen, version, out, scan) as digest:
        if like and digest != like.sha256:
            raise UserError(f"the export has {count:,} records and differs from its manifest, with {like.count:,}")
    manifest = Manifest(
        version=version,
        pipeline=results.config.name,
        store=results.store.id,
        selection=chosen,
        start_offsets=dict(cut.starts.items()),
        end_offsets=dict(cut.ends.items()),
        configs=sorted(filter(None, configs)),
        count=count,
        sha256=digest,
        scan=scan.described() if scan else None,
        without=like.without if like else removal.summary() if removal else None,
    )
    if not is_stream(out):
        with _whole_file(manifest_path(out)) as file:
            file.write(manifest.model_dump_json(indent=2).encode() + b"\n")
    return manifest


@contextmanager
def _drafted(
    records: Iterator[Output], chosen: Selection, version: int, out: Path, scan: ScanReader | None
) -> Iterator[str]:
    """Gives the checksum of a draft, which becomes `out` if the block succeeds."""
    if chosen.file_format == "harbor":
        from assayline.console.actions.export_harbor import check_replaceable, tasks_in
        from assayline.streams.files.harbor.writing import folder_digest, replacing_folder, write_tasks

        with replacing_folder(out.resolve()) as draft:
            write_tasks(tasks_in(records, Parser(chosen.format, chosen.fields)), draft)
            check_replaceable(out, manifest_path(out), digest := folder_digest(draft))
            yield digest
        return
    lines = (_line(output, chosen.verdicts) for output in records)
    with _whole_file(out) as file:
        if chosen.file_format == "parquet":
            from assayline.streams.files import parquet, parquet_copy, parquet_v1

            if scan and not chosen.verdicts and (schema := parquet_copy.shared_schema(scan.locations)):
                places = (place_of(output.verdict["uid"]) for output in records)
                parquet_copy.copy_rows(scan.locations, places, schema, file)
            else:
                (parquet_v1 if version == 1 else parquet).write_parquet(lines, file, Path(file.name).parent)
        else:
            file.writelines(lines)
        file.seek(0)
        yield hashlib.file_digest(file, "sha256").hexdigest()


def _by_log(offsets: Mapping[str, Positions]) -> dict[Log, Positions]:
    logs: tuple[Log, ...] = ("revisions", *ROUTES)
    return {log: offsets[log] for log in logs if log in offsets}


def follow(results: Results, chosen: Selection, out: Path, removal: Removal | None = None) -> None:
    if chosen.file_format != "jsonl":
        other = "a Parquet file" if chosen.file_format == "parquet" else "a folder of tasks"
        raise UserError(f"--follow writes JSON Lines, since {other} is whole only once it is closed")
    if removal:
        removal.check_streamable()
    where, parser = _where(chosen), Parser(chosen.format, chosen.fields)
    with open(sys.stdout.fileno() if str(out) == "-" else out, "wb") as file:
        for part in results.each(outputs.onward(results.store, chosen.route, {}, follow=True)):
            kept = where.keep([read for read, _, _ in part])
            if removal:
                kept = list(removal.filter(partial(parsed_parts, kept, parser), chosen.route, None))
            file.writelines(_line(output, chosen.verdicts) for output in kept)
            file.flush()


def _where(chosen: Selection) -> Where:
    return Where(chosen.where, Parser(chosen.format, chosen.fields), chosen.columns, Only(chosen.runs, chosen.crawls))


def _line(output: Output, verdicts: bool) -> bytes:
    if verdicts:
        return one_line(pack(output.verdict, output.raw, output.parsed)) + b"\n"
    if output.parsed:
        return one_line(output.raw) + b"\n"
    return orjson.dumps({"raw_base64": base64.b64encode(output.raw).decode()}) + b"\n"


@contextmanager
def _whole_file(out: Path) -> Iterator[BufferedRandom]:
    if is_stream(out):
        with tempfile.TemporaryDirectory() as folder, open(Path(folder, "export"), "w+b") as file:
            yield file
            file.seek(0)
            with open(sys.stdout.fileno() if str(out) == "-" else out, "wb", closefd=str(out) != "-") as stream:
                shutil.copyfileobj(file, stream)
        return
    with replacing(out.resolve()) as file:  # Resolved, so that a link stays a link.
        yield file
