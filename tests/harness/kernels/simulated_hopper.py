"""Runs our Gluon kernels on the CPU, where Triton's interpreter cannot.

Each partition is a thread, and a seeded scheduler runs one at a time, at very unequal speeds. What
the hardware does in the background is as unkind as it may be: a destination holds NaN until the
copy, product or store has ended, and a source is read as late as allowed. So a missing or wrong
wait gives a wrong output or a `Hazard`.

Layouts, and the order of the warps within a warpgroup, are the compiler's business and are ignored.
"""

import itertools
import math
import random
import threading
from collections import deque
from types import SimpleNamespace

import torch
import triton
import triton.language as tl
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor
from triton.runtime.jit import ConstexprFunction, JITFunction

_SPEEDS = (1, 30, 1000)


class Hazard(Exception):
    pass


class Constant(int):
    value = property(int)


class Block(torch.Tensor):
    """A tensor in registers."""

    type = SimpleNamespace(layout=None)

    def split(self):
        return self.unbind(-1)


def block(x):
    return torch.as_tensor(x).as_subclass(Block)


class Pointer:
    def __init__(self, tensor, offsets=0):
        self.flat, self.offsets = tensor.view(-1), offsets
        self.dtype = SimpleNamespace(element_ty=tensor.dtype)

    def __add__(self, offsets):
        return Pointer(self.flat, self.offsets + offsets)

    def chosen(self, mask):
        offsets = block(self.offsets)
        mask = block(mask).expand(offsets.shape)
        if (offsets[mask] < 0).any():  # torch would count these from the end
            raise Hazard("an access before the tensor's start")
        return offsets[mask], mask

    def load(self, mask=True, other=math.nan):
        offsets, mask = self.chosen(mask)
        if self.flat.dtype == torch.int32 and not mask.ndim:  # a tile's number
            return self.flat[offsets].item()
        loaded = block(torch.full(mask.shape, other, dtype=self.flat.dtype))
        return loaded.masked_scatter(mask, self.flat[offsets])

    def store(self, values, mask=True):
        offsets, mask = self.chosen(mask)
        self.flat[offsets] = block(values).expand(mask.shape)[mask].to(self.flat.dtype)

    def add(self, values, sem):
        self.store(self.load() + values)


class Descriptor:
    def __init__(self, given):
        self.tensor, self.block_shape, self.layout = given.base, given.block_shape, None
        self.shape, self.dtype = self.tensor.shape, self.tensor.dtype
        self.block_type = SimpleNamespace(nbytes=math.prod(self.block_shape) * self.dtype.itemsize)

    def overlap(self, place, buffer):
        """Return the parts of the tensor and of the buffer that a copy joins."""
        assert min(place) >= 0
        if place[-1] * self.dtype.itemsize % 16:
            raise Hazard("a copy that does not start at a 16-byte boundary")
        assert list(buffer.shape) == self.block_shape
        ends = zip(place, self.block_shape, strict=True)
        inside = self.tensor[tuple(slice(start, start + size) for start, size in ends)]
        return inside, buffer.values[tuple(map(slice, inside.shape))]


class Buffer:
    """Shared memory, kept in float32."""

    def __init__(self, values, dtype):
        self.values, self.dtype, self.shape = values, dtype, values.shape

    def index(self, index):
        assert index >= 0
        return Buffer(self.values[index], self.dtype)

    def slice(self, start, length, dim=0):
        return Buffer(self.values.narrow(dim, start, length), self.dtype)

    def permute(self, order):
        return Buffer(self.values.permute(order), self.dtype)

    def reshape(self, shape):
        return Buffer(self.values.view(shape), self.dtype)

    def load(self, layout):
        return block(self.values.to(self.dtype, copy=True))

    def store(self, values):
        assert (values.dtype, values.shape) == (self.dtype, self.shape)
        self.values.fill_(math.nan)
        threading.current_thread().unfenced.append((self.values, values))


class Barrier:
    def init(self, count):
        self.count, self.awaited, self.bytes, self.phase = count, count, 0, 0

    def note(self, arrivals, more_bytes=0):
        self.awaited, self.bytes = self.awaited - arrivals, self.bytes + more_bytes
        if self.awaited < 0:
            raise Hazard("too many arrivals at a barrier")
        if not self.awaited and not self.bytes:
            self.awaited, self.phase = self.count, self.phase + 1


class NamedBarrier:
    def __init__(self):
        self.arrived, self.phase = [], 0

    def arrive(self, threads):
        if (partition := threading.current_thread()) in self.arrived:
            raise Hazard("a warp arrives twice at a named barrier")
        self.arrived.append(partition)
        count = sum(one.threads for one in self.arrived)
        if count > threads:
            raise Hazard("too many threads at a named barrier")
        if count == threads:
            self.arrived, self.phase = [], self.phase + 1


class Partition(threading.Thread):
    def __init__(self, function, arguments, warps, paused):
        super().__init__(daemon=True)
        self.threads = 32 * warps
        self._function, self._arguments, self._paused = function, arguments, paused
        self.go, self.ready, self.error = threading.Semaphore(0), lambda: True, None
        self.products, self.stores, self.unfenced = deque(), [], []

    def run(self):
        self.go.acquire()
        try:
            self._function(*self._arguments)
            if self.products or self.stores:
                raise Hazard("a partition ended with work in flight")
        except Exception as error:
            self.error = error
        self.ready = None
        self._paused.release()

    def pause(self, until=lambda: True):
        self.ready = until
        self._paused.release()
        self.go.acquire()


def pause(*until):
    threading.current_thread().pause(*until)


def wait(barrier, parity):
    pause(lambda: barrier.phase % 2 != parity)


def arrive(barrier):
    barrier.note(1)
    pause()


def fence():
    unfenced = threading.current_thread().unfenced
    while unfenced:
        target, values = unfenced.pop(0)
        target.copy_(values)


def start_product(a, b, total, *, is_async, use_acc=True):
    def operands():
        return [x.values.clone() if isinstance(x, Buffer) else x.float() for x in (a, b)]

    def finish():
        for before, after in zip(at_start, operands(), strict=True):
            if not torch.equal(before.nan_to_num(), after.nan_to_num()):
                raise Hazard("an operand changed under a product")
        result.copy_(torch.mm(*at_start) + (total if use_acc else 0))

    assert is_async
    assert a.dtype == b.dtype
    at_start, result = operands(), torch.full_like(total, math.nan)
    threading.current_thread().products.append(finish)
    return result


def wait_for_products(left, deps):
    pause()
    products = threading.current_thread().products
    while len(products) > left:
        products.popleft()()
    return deps[0] if len(deps) == 1 else deps


def start_store(target, place, buffer):
    inside, source = target.overlap(place, buffer)
    threading.current_thread().stores.append((inside, source, source.clone()))


def wait_for_stores(left):
    stores = threading.current_thread().stores
    while len(stores) > left:
        inside, source, at_start = stores.pop(0)
        inside.copy_(torch.where(source == at_start, source, math.nan))


def allocate(dtype, shape, layout):
    if dtype == torch.int64:
        return SimpleNamespace(index=[Barrier() for _ in range(shape[0])].__getitem__, shape=shape)
    return Buffer(torch.full(shape, math.nan), dtype)


def cast(number, dtype):
    return int(number) % 2**32 if dtype == torch.uint32 else number


def assume(condition):
    assert condition


def nothing(*args, **kwargs):
    pass


def inline_asm(asm, constraints, operands, *_):
    operand = operands[0]
    if "setp.neu" in asm:  # among a warp's 16 rows
        return (operand != 1).view(-1, 16).any(1).repeat_interleave(16)
    if "mul.f32" in asm:
        return torch.where(operands[2], operand * operands[1], operand)
    if asm == "shr.u32 $0, $1, 31;":
        return operand >> 31
    if asm.startswith("prefetch"):
        return operand.load()  # which checks its bounds
    if "bra again" in asm and operand < 0:
        raise Hazard("an endless loop")
    assert not asm or "bra again" in asm
    return operand


class Kernel:
    def __init__(self, function, card):
        self._function, self._card = function, card

    def __call__(self, *args, **kwargs):
        return self._function(*args, **kwargs)

    def __getitem__(self, grid):
        def passed(given):
            if isinstance(given, TensorDescriptor):
                return Descriptor(given)
            if isinstance(given, tuple):
                return tuple(map(passed, given))
            return Pointer(given) if isinstance(given, torch.Tensor) else given

        def launch(*args, **options):
            self._card.grid = grid
            for self._card.program in itertools.product(*map(range, grid)):
                self._function(*map(passed, args))

        return launch


class Card:
    def __init__(self, seed, sm_count):
        self._draw, self._copies = random.Random(seed), []
        self.sm_count, self.grid, self.program = sm_count, (), ()

    def take_over(self, monkeypatch, *modules):
        """Until the patch is undone, those modules' launchers run here, on CPU tensors."""
        language = self._language()
        stand_ins = {
            "gl": language,
            "tl": language,
            "current_device": lambda: self,
            "depth_of": lambda dtype: 32 // dtype.itemsize,
            "fence_async_shared": fence,
            "sync_warpgroup": nothing,
            "warpgroup_mma": start_product,
            "warpgroup_mma_wait": wait_for_products,
            "_tma_load": self._start_load,
            "_tma_store": start_store,
            "_issue": self._use_named_barrier,
            "packed": lambda x: x,
            "unpacked": lambda words, dtype: words,
            "tma": SimpleNamespace(store_wait=wait_for_stores),
            "mbarrier": SimpleNamespace(
                MBarrierLayout=nothing,
                init=Barrier.init,
                expect=lambda barrier, count: barrier.note(1, count),
                arrive=arrive,
                wait=wait,
            ),
        }
        for module in modules:
            for name, value in vars(module).items():
                if name in stand_ins:
                    monkeypatch.setattr(module, name, stand_ins[name])
                elif isinstance(value, JITFunction | ConstexprFunction):
                    monkeypatch.setattr(module, name, Kernel(value.fn, self))
                elif isinstance(value, tl.constexpr) and isinstance(value.value, float):
                    monkeypatch.setattr(module, name, value.value)
                elif isinstance(value, tl.constexpr) and isinstance(value.value, int):
                    monkeypatch.setattr(module, name, Constant(value.value))

    def _language(self):
        from triton.experimental.gluon.language import NVMMASharedLayout

        layouts = ("BlockedLayout", "DotOperandLayout", "NVMMADistributedLayout", "SliceLayout")
        return SimpleNamespace(
            **dict.fromkeys(layouts, nothing),
            **{name: getattr(torch, name) for name in ("float32", "int32", "int64", "uint32")},
            **{name: getattr(torch, name) for name in ("exp2", "log2", "maximum", "sum")},
            NVMMASharedLayout=NVMMASharedLayout,
            allocate_shared_memory=allocate,
            arange=lambda start, end, layout=None: block(torch.arange(start, end)),
            assume=assume,
            atomic_add=Pointer.add,
            cast=cast,
            cdiv=triton.cdiv,
            constexpr=lambda x: x,
            convert_layout=lambda x, layout, assert_trivial: x,
            inline_asm_elementwise=inline_asm,
            load=Pointer.load,
            max=torch.amax,
            minimum=min,
            num_programs=lambda axis: self.grid[axis],
            program_id=lambda axis: self.program[axis],
            static_assert=assume,
            static_range=range,
            store=Pointer.store,
            warp_specialize=self._run,
            where=lambda c, a, b: (a if c else b) if isinstance(c, bool) else torch.where(c, a, b),
            zeros=lambda shape, dtype, layout: block(torch.zeros(shape, dtype=dtype)),
        )

    def _use_named_barrier(self, ptx, number, threads, when):
        if when:
            barrier = self._named[number]
            phase = barrier.phase
            barrier.arrive(threads)
            pause(lambda: "bar.arrive" in ptx or barrier.phase > phase)

    def _start_load(self, source, place, barrier, buffer):
        def finish():
            inside, target = source.overlap(place, buffer)
            buffer.values.zero_()
            target.copy_(inside)
            barrier.note(0, -source.block_type.nbytes)

        buffer.values.fill_(math.nan)
        self._copies.append(finish)

    def _run(self, functions_and_arguments, warps, registers):
        assert len(warps) == len(registers) == len(functions_and_arguments) - 1
        paused = threading.Semaphore(0)
        sized = zip(functions_and_arguments, [4, *warps], strict=True)
        partitions = [Partition(*given, count, paused) for given, count in sized]
        self._named = {number: NamedBarrier() for number in range(4, 16)}
        actors = ["copies", *partitions]
        for partition in partitions:
            partition.start()
        for tick in itertools.count():
            if tick % 40 == 0:
                speeds = {actor: self._draw.choice(_SPEEDS) for actor in actors}
            waiting = [one for one in partitions if one.ready]
            if not waiting:
                break
            able = [one for one in waiting if one.ready()] + ["copies"] * bool(self._copies)
            if not able:
                raise Hazard("deadlock")
            (actor,) = self._draw.choices(able, [speeds[one] for one in able])
            if actor == "copies":
                self._copies.pop(self._draw.randrange(len(self._copies)))()
                continue
            actor.go.release()
            paused.acquire()
            if actor.error:
                raise actor.error
        if self._copies:
            raise Hazard("a program ended with a copy in flight")
