"""Post-processing prediction files that are already there, whichever tool wrote them."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from posefeed.core.files import describe_file
from posefeed.core.ownership import OutputFolder
from posefeed.errors import InputError, some_of
from posefeed.formats.sessions import video_name
from posefeed.formats.tracks import EnsembleTracks, open_tracks, record_of
from posefeed.jobs.processed import write_processed
from posefeed.postprocess.protocols import Postprocess
from posefeed.tracks import PoseTracks

SessionFiles = dict[str, list[Path]]  # By the name of each view's results, its file, or those of an ensemble's members.


def ensemble_name(members: Sequence[Path]) -> str:
    """Return the words with which the stems of all the `members` begin, or "ensemble" if there are none."""
    stems = [member.stem for member in members]
    shared = os.path.commonprefix(stems)  # noqa: RUF071 (these are names, and not paths)
    return (shared if len(set(stems)) == 1 else re.sub(r"(^|[\s._-]+)[^\s._-]*$", "", shared)) or "ensemble"


def process_files(session: SessionFiles, postprocess: Postprocess, folder: OutputFolder) -> bool:
    """Write what `postprocess` makes of a `session` into `folder`. Return False if that was there and up to date."""
    files = [file for members in session.values() for file in members]
    targets = {(folder.path / f"{name}.csv").resolve() for name in session}
    if replaced := [file for file in files if file.resolve() in targets]:
        raise InputError(f"The result would replace its own input, {replaced[0]}. Choose another output_dir.")
    views = [_tracks_in(members) for members in session.values()]
    sources = {name: record_of(view) for name, view in zip(session, views, strict=True)}
    version = [{"path": str(file.absolute()), **describe_file(file)} for file in files]
    return write_processed(views, postprocess, sources, version, folder, files)


def _tracks_in(members: list[Path]) -> PoseTracks:
    tracks = {member: open_tracks(member) for member in members}
    # A record names its video, and so does the start of a name of DeepLabCut's. Any other name says nothing.
    videos = {
        own.video.stem if own.video else video_name(file)
        for file, own in tracks.items()
        if own.video or video_name(file) != file.stem
    }
    if len(videos) > 1:
        raise InputError(
            f"An ensemble is of one video, but these files are of {some_of(sorted(videos))}. Smooth each apart."
        )
    return EnsembleTracks(tracks) if len(tracks) > 1 else tracks[members[0]]
