"""Protobuf schemas as millweir takes them, and as Google's compiler and library see them."""

import base64
import tempfile
from functools import cache
from importlib.resources import files
from pathlib import Path

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.type import date_pb2
from grpc_tools import protoc

from millweir.schemas.protobuf.built_in import DECIMAL, META, built_in
from millweir.schemas.schema import Linked, Schema

PROTO3 = 'syntax = "proto3"; '


def linked(text, imports=()):
    named = tuple((name, Schema("PROTOBUF", each)) for name, each in dict(imports).items())
    return Linked(Schema("PROTOBUF", text), named)


@cache
def compiled(text):
    """The descriptors that `protoc` makes: of the imports, and last of the text."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / DECIMAL).parent.mkdir(parents=True)
        for path, source in ("own.proto", text), *((n, built_in(n)) for n in (DECIMAL, META)):
            (folder / path).write_text(source)
        roots = folder, files("grpc_tools") / "_proto", Path(date_pb2.__file__).parents[2]
        options = [f"-I{root}" for root in roots] + ["--include_imports", f"-o{folder}/out"]
        assert protoc.main(["protoc", *options, "own.proto"]) == 0
        return descriptor_pb2.FileDescriptorSet.FromString((folder / "out").read_bytes()).file


def in_base64(file):
    return base64.b64encode(file.SerializeToString()).decode()


@cache
def message_class(text, name):
    pool = descriptor_pool.DescriptorPool()
    for file in compiled(text):
        pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
