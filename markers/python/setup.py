"""Builds the extension against the stable ABI, so that one wheel serves CPython 3.9 and later."""

from setuptools import Extension, setup

setup(
    ext_modules=[
        Extension(
            "trace_op._native",
            sources=["native/module.c"],
            depends=["native/trace_op.h"],
            define_macros=[("Py_LIMITED_API", "0x03090000")],
            py_limited_api=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp39"}},
)
