import msgpack
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from raydqn import Categories, Flags, Values
from raydqn.actors.records import FEEDBACK, n_step_insertion, n_step_sample, n_step_transition
from raydqn.actors.transport.frames import BadFrame, Frame, Header, pack, unpack
from raydqn.actors.transport.parcels import Outbox, open_parcel
from raydqn.algorithms.ppo.records import ppo_transition
from raydqn.kernels.device import finish, transfer
from raydqn.kernels.records import Records
from raydqn.kernels.spaces import Spaces

sizes = st.integers(1, 40)
observations = st.one_of(
    st.builds(Values, sizes, dtype=st.sampled_from(["float32", "float64", "int16", "uint8"])),
    st.builds(Categories, st.lists(st.integers(2, 1000), min_size=1, max_size=9)),
    st.builds(Flags, st.integers(1, 1296)),
)
spaces = st.builds(Spaces, observations, st.integers(2, 2000), st.booleans())
kinds = [n_step_insertion, n_step_sample, ppo_transition]
counts = st.integers(0, 2**62)
totals = st.dictionaries(st.text(max_size=8), st.floats(allow_nan=False), max_size=4)


@given(spaces, st.sampled_from(kinds), sizes, st.builds(Header, st.text(), counts, counts, totals))
def test_a_frame_round_trips_and_numpy_reads_its_records(spaces, kind, count, header):
    dtype = kind(spaces)
    records = Records.zeros(dtype, count, "cpu")
    generator = np.random.default_rng(count)
    written = {}
    for name in dtype.names:
        column = getattr(records, name)
        written[name] = generator.integers(0, 100, column.shape).astype(dtype[name].base)
        column.copy_(torch.from_numpy(written[name]))

    frame = pack(header, records)
    got_header, got = unpack(Frame(frame.header, frame.block.clone()), dtype, count)
    assert got_header == header
    for name, values in written.items():
        np.testing.assert_array_equal(getattr(got, name), values)
        np.testing.assert_array_equal(got.numpy()[name], values)


@given(st.binary(max_size=200))
def test_any_other_header_is_foreign(header):
    with pytest.raises(BadFrame, match="foreign"):
        unpack(Frame(header, torch.zeros(16, dtype=torch.uint8)), FEEDBACK, 1)


def test_records_are_as_narrow_as_their_fields():
    mastermind = Spaces(Flags(1296), 1296, masked=True, observation_is_mask=True)
    assert n_step_transition(mastermind).itemsize == 336  # 2 x 162 + 2 + 4 + 4, aligned
    assert n_step_transition(Spaces(Values(5, dtype="int16"), 3)).itemsize == 32


def test_the_header_names_its_format():
    frame = pack(Header("a", 7, 3), Records.zeros(FEEDBACK, 2, "cpu"))
    fields = msgpack.unpackb(frame.header)
    assert fields.items() >= {"format": 1, "count": 2, "sequence": 7, "policy_version": 3}.items()


def test_a_parcel_is_a_copy_of_its_frame(device):
    block = torch.arange(200, dtype=torch.uint8, device=device)
    parcel = Outbox(device, False, slots=1).stage(Frame(b"header", block))
    block.zero_()
    finish(device)
    assert open_parcel(parcel).block.tolist() == list(range(200))


def test_a_large_block_reaches_the_device_and_comes_back_whole(device):
    generator = torch.Generator().manual_seed(0)
    sent = torch.randint(256, (2**23 + 24,), dtype=torch.uint8, generator=generator)
    there = torch.zeros_like(sent, device=device)
    back = torch.zeros_like(sent, pin_memory=device.type == "cuda")
    transfer(there, sent)
    transfer(back, there)
    finish(device)
    assert torch.equal(back, sent)
