import pickle
import sys
from fractions import Fraction

import numpy as np
import pytest

import striate
from striate.images import clips, patches

av = pytest.importorskip("av")


def write_video(path, frames, codec="libx264", pixel_format="yuv420p", rotation=0, **options):
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, rate=25, options={"g": "8", "bf": "2"} if codec != "ffv1" else {})
        stream.cctx.height, stream.cctx.width = frames.shape[1:3]
        stream.cctx.pix_fmt = pixel_format
        if rotation:
            stream.set_display_rotation(rotation)
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24" if pixels.ndim == 3 else pixel_format)
            frame.pts = index
            frame.time_base = Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.fixture(scope="module")
def frames():
    scene = np.uint8(255 * striate.sample_images(color=True)[0])
    return np.stack([scene[100:132, 150 + 2 * index : 198 + 2 * index] for index in range(30)])


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.mp4", "libx264"),
        ("a.MKV", "libx264"),
        ("a.webm", "libvpx-vp9"),
        ("a.avi", "mpeg4"),
        ("b.avi", "libx264"),
        ("a.mpg", "mpeg2video"),
    ],
)
def test_frames_in_any_order_equal_those_of_sequential_decoding(name, codec, frames, tmp_path, rng):
    path = write_video(tmp_path / name, frames, codec)
    with av.open(str(path)) as container:
        expected = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    images = pickle.loads(pickle.dumps(striate.read_images(path, color=True)))
    assert len(images) == len(frames)
    for index in [*range(30), *rng.permutation(30), 5, 5]:
        np.testing.assert_array_equal(np.rint(255 * images[index]), expected[index])


def test_hidden_reference_frames_of_vp8_are_not_counted(frames, tmp_path):
    path = write_video(tmp_path / "a.webm", frames, "libvpx")
    with av.open(str(path)) as source, av.open(str(tmp_path / "b.webm"), "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for index, original in enumerate(source.demux(video=0)):
            if content := bytearray(original):
                content[0] &= 0xEF if index == 5 else 0xFF
                packet = av.Packet(bytes(content))
                for name in ("pts", "dts", "time_base", "is_keyframe"):
                    setattr(packet, name, getattr(original, name))
                packet.stream = stream
                target.mux(packet)
    expected = np.delete(np.array(striate.read_images(path)), 5, axis=0)
    np.testing.assert_array_equal(np.array(striate.read_images(tmp_path / "b.webm")), expected)


def test_sixteen_bit_grey_is_read_exactly(tmp_path, rng):
    stored = rng.integers(0, 2**16, (3, 8, 12), dtype=np.uint16)
    images = striate.read_images(write_video(tmp_path / "a.mkv", stored, "ffv1", "gray16le"))
    np.testing.assert_array_equal(np.rint(65535 * np.array(images)), stored)


def test_a_rotated_video_is_upright(frames, tmp_path):
    plain, rotated = (
        striate.read_images(write_video(tmp_path / f"{angle}.mp4", frames[:3], rotation=angle)) for angle in (0, 90)
    )
    np.testing.assert_array_equal(rotated[1], np.rot90(plain[1]))


def test_videos_in_a_directory_are_read_only_on_request(frames, tmp_path):
    write_video(tmp_path / "a.mp4", frames)
    with pytest.raises(ValueError, match="videos in a directory are read only for space-time patches"):
        striate.read_images(tmp_path)
    np.save(tmp_path / "still.npy", frames[0])
    assert len(striate.read_images(tmp_path)) == 1
    assert len(striate.read_images(tmp_path, videos=True)) == 31
    assert striate.sample_patches(tmp_path, 6, 5, color=True, n_frames=4).shape == (5, 4, 6, 6, 3)


@pytest.mark.parametrize("n_frames", [1, 3])
def test_a_video_that_exceeds_the_cache_is_streamed(n_frames, frames, tmp_path, monkeypatch):
    path = write_video(tmp_path / "a.mp4", frames)
    monkeypatch.setattr(clips, "MAX_SEGMENT_VALUES", 6 * 32 * 48)
    monkeypatch.setattr(patches, "CACHE_PIXELS", 12 * 32 * 48)
    model = striate.ImageModel(striate.SparseCoding(8, n_steps=10, batch_size=50), 4, n_frames=n_frames)
    assert model._build_source(path, 0).sampler._cache.pixels.size == 12 * 32 * 48
    assert model.fit(path).n_images_ == 30
    assert model.find_training_images(path).all()


def test_a_damaged_video_is_refused(frames, tmp_path):
    content = write_video(tmp_path / "a.mp4", frames, movflags="faststart").read_bytes()
    for damaged in (content[: -len(content) // 5], content[:40], b""):
        (tmp_path / "b.mp4").write_bytes(damaged)
        with pytest.raises(ValueError, match=r"b\.mp4 cannot be read as a \.mp4 file"):
            striate.sample_patches(tmp_path / "b.mp4", 4, 5, n_frames=2)


def test_a_video_without_pyav_names_the_extra(frames, tmp_path, monkeypatch):
    path = write_video(tmp_path / "a.mp4", frames[:2])
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(ValueError, match=r"\[video\] extra"):
        striate.read_images(path)
