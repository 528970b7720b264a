"""A manifest's channel numbers, in a file with several audio tracks."""

import av
import numpy as np
import pytest
from av.stream import Disposition

from novadist.preparation.prepare import prepare
from tests.preparation.sounds import voice


@pytest.mark.parametrize("cell", [1, 2])
def test_channels_are_counted_in_the_track_that_is_decoded(cell, tmp_path):
    """The second of two channels is 1 or 2, whatever a mono track before the default one has."""
    tracks = {"mono": voice(0)[None], "stereo": np.stack([voice(1), voice(2)])}
    with av.open(tmp_path / "call.mka", "w", format="matroska") as container:
        streams = [container.add_stream("pcm_f32le", rate=16_000, layout=layout) for layout in tracks]
        streams[1].disposition = Disposition.default.value
        for stream, (layout, samples) in zip(streams, tracks.items(), strict=True):
            frame = av.AudioFrame.from_ndarray(samples, format="fltp", layout=layout)
            frame.rate, frame.pts = 16_000, 0
            container.mux(stream.encode(frame) + stream.encode(None))
    (tmp_path / "calls.csv").write_text(f"path,channel\ncall.mka,{cell}\ncall.mka,1\n")
    dataset = prepare(tmp_path / "calls.csv", tmp_path / "out").dataset
    np.testing.assert_allclose(dataset.read(0), voice(2), atol=2**-15)
