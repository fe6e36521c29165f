"""Writers and parsers of image files that are independent of striate's own."""

import struct
import zlib

import h5py
import imagecodecs
import numpy as np
from PIL import Image, ImageCms

from striate.io.image_files import open_image_file

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"


def read_records(path, **options):
    return open_image_file(path, **options).read_records()


def write_png(path, pixels):
    path.write_bytes(imagecodecs.png_encode(np.ascontiguousarray(pixels)))


def write_with_pillow(path, pixels, **options):
    Image.fromarray(pixels).save(path, **options)


def write_frames(path, frames, **options):
    first, *others = map(Image.fromarray, frames)
    first.save(path, save_all=True, append_images=others, **options)


def pack_png_chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def write_png_rows(path, width, height, depth, rows, interlace=0):
    header = pack_png_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, 0, 0, 0, interlace))
    path.write_bytes(
        PNG_SIGNATURE + header + pack_png_chunk(b"IDAT", zlib.compress(rows)) + pack_png_chunk(b"IEND", b"")
    )


def build_exif(orientation=1):
    exif = Image.Exif()
    exif[274] = orientation
    exif[271] = "Maker"
    exif.get_ifd(0x8769)[36867] = "2020:01:02 03:04:05"
    exif.get_ifd(0x8825)[1] = "N"
    return exif


def build_cell_array(values):
    cells = np.empty(len(values), object)
    for index, value in enumerate(values):
        cells[index] = value
    return cells


def write_mat73(path, compression=None, **variables):
    """A list becomes a cell array and a dict a struct."""

    def store_value(group, name, value):
        if isinstance(value, dict):
            node = group.create_group(name)
            matlab_class = "struct"
            for field, item in value.items():
                store_value(node, field, item)
        elif isinstance(value, list):
            cells = group.file.require_group("#refs#")
            references = [[store_value(cells, str(len(cells)), item).ref] for item in value]
            node = group.create_dataset(name, data=references, dtype=h5py.ref_dtype)
            matlab_class = "cell"
        elif isinstance(value, str):
            node = group.create_dataset(name, data=np.uint16([[ord(letter)] for letter in value]))
            matlab_class = "char"
        else:
            node = group.create_dataset(name, data=value.T, compression=compression)
            matlab_class = {"float64": "double", "float32": "single"}.get(value.dtype.name, value.dtype.name)
        node.attrs["MATLAB_class"] = np.bytes_(matlab_class)
        return node

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            store_value(file, name, value)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def write_narrow_double_mat(path, pixels):
    """Write uint8 values with the class double, as MATLAB stores whole numbers."""
    from scipy.io import savemat

    savemat(path, {"X": pixels})
    data = bytearray(path.read_bytes())
    assert data[144] == 9
    data[144] = 6
    path.write_bytes(data)


def write_ome_set(directory, planes):
    """Write a multi-file OME-TIFF set with one Z plane in each file."""
    import tifffile

    identifiers = [f"urn:uuid:00000000-0000-4000-8000-{index:012}" for index in range(len(planes))]
    links = "".join(
        f'<TiffData FirstZ="{index}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="z{index}.ome.tif">{identifier}</UUID></TiffData>'
        for index, identifier in enumerate(identifiers)
    )
    directory.mkdir(exist_ok=True)
    for index, plane in enumerate(planes):
        description = (
            '<?xml version="1.0" encoding="UTF-8"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="{identifiers[index]}"><Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYZCT" '
            f'Type="uint8" SizeX="{plane.shape[1]}" SizeY="{len(plane)}" SizeZ="{len(planes)}" SizeC="1" SizeT="1">'
            f'<Channel ID="Channel:0:0" SamplesPerPixel="1"/>{links}</Pixels></Image></OME>'
        )
        tifffile.imwrite(directory / f"z{index}.ome.tif", plane, description=description, metadata=None)
