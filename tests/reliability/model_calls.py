"""Real calls, in a form that the state machine can compare with the model's."""

import errno
import os

from tests.reliability import model_reference as model


def outcome(call, *arguments):
    try:
        return call(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]
    except model.Refusal as refusal:
        return errno.errorcode[refusal.args[0]]


def put(name, flags, data):
    fd = os.open(name, flags, model.NEW_MODE)
    try:
        os.write(fd, data)
    finally:
        os.close(fd)


def get(name):
    with open(name, "rb") as file:
        data = file.read()
        assert os.fstat(file.fileno()).st_size == len(data)
        return data


class Held:
    def __init__(self, holder, fd, view, modelled):
        self.holder, self.fd, self.view, self.modelled = holder, fd, view, modelled
        self.opened_at, self.opened_version = modelled.path, modelled.version

    def __call__(self, name, *arguments):
        return self.holder(name, self.fd, *arguments)
