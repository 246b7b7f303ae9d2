"""Protobuf: `.proto` text and file descriptors, in proto2, proto3 and editions."""
