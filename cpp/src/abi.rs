//! The types of the C ABI between the C++ headers and this library. This module is plain data, and
//! uses nothing else of the crate.
//!
//! `include/nestra/host/abi.hpp` is generated from this file and from each `exports.rs`. After a
//! change to one of them, run `NESTRA_BLESS=1 cargo test -p nestra-cpp --test abi_header`.
//!
//! No exception and no panic crosses the ABI. A function that fails returns false or null, after it
//! has left the cause in the [`Call`].

#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_void};

/// An address in device memory. The host must not dereference it.
pub type DeviceAddress = u64;

/// The words of a `Link`, through which kernels find their fault record and their heap.
pub type LinkWords = [u64; 9];

/// The context of one call into the library. The headers extend it with the call's exception.
#[repr(C)]
pub struct Call {
    /// Receives the error that the call fails with. It ignores the error if a callback has already
    /// thrown an exception during the call.
    pub report: unsafe extern "C" fn(call: *const Call, error: &ErrorReport<'_>),
    /// Takes the CUDA runtime's error from a refused launch, and returns its text or null. If the
    /// device `is_emulated`, every launch counts as refused. The function is null in a program that
    /// has no kernels.
    pub launch_error: Option<extern "C" fn(is_emulated: bool) -> *const c_char>,
    /// The `cudaStream_t` to synchronize, if `has_stream` is true.
    pub stream: *mut c_void,
    /// False means that the call synchronizes the whole device.
    pub has_stream: bool,
    /// Gives the program's kernels their link, when the library has just opened a GPU.
    pub opened: extern "C" fn(device: c_int, link: &LinkWords),
}

/// The values of `nestra::ErrorKind`, which documents them.
#[derive(Clone, Copy)]
#[repr(i32)]
pub enum ErrorKind {
    Backend,
    Unavailable,
    InvalidArgument,
    Launch,
    OutOfMemory,
    InvalidData,
    Poisoned,
    DeviceLost,
    Kernel,
}

/// UTF-8 text of `length` bytes, with no NUL at its end.
#[repr(C)]
pub struct Text {
    pub start: *const c_char,
    pub length: usize,
}

/// A signed integer of 128 bits, whose value is `high * 2^64 + low`.
#[repr(C)]
pub struct Int128 {
    pub low: u64,
    pub high: i64,
}

/// A `blockIdx` or a `threadIdx`.
#[repr(C)]
pub struct Coordinates {
    pub x: u32,
    pub y: u32,
    pub z: u32,
}

/// Why a call failed. `nestra::Error` documents the fields. A fact that does not apply is a null
/// pointer, and the other pointers are valid only until the `report` callback returns.
#[repr(C)]
pub struct ErrorReport<'a> {
    pub kind: ErrorKind,
    pub message: Text,
    pub path: Text,
    pub index: Option<&'a Int128>,
    pub block: Option<&'a Coordinates>,
    pub thread: Option<&'a Coordinates>,
    pub bytes: Option<&'a usize>,
}

/// A place where reflection found pointers in a type: one pointer, or a member of a class that has
/// pointers at unknown offsets.
#[repr(C)]
pub struct PointerField {
    pub offset: usize,
    pub bytes: usize,
}

/// Some bytes of a type that reflection cannot see into. Only their values can show a pointer.
#[repr(C)]
pub struct HiddenField {
    pub offset: usize,
    /// A multiple of the size of a pointer.
    pub bytes: usize,
    /// Whether the bytes are a union, and so may be a pointer in one value and a number in the
    /// next.
    pub is_union: bool,
}

/// What reflection has found in a type. Neither it nor its arrays are ever freed.
#[repr(C)]
pub struct Reflection {
    /// Sorted by offset.
    pub pointers: *const PointerField,
    pub pointer_count: usize,
    /// Sorted by offset, without padding.
    pub hidden: *const HiddenField,
    pub hidden_count: usize,
    /// One bit for each aligned word of the type that is known to be a pointer. The library sets
    /// further bits atomically, when a `describe` reports a pointer in a hidden field.
    pub pointer_words: *mut u64,
    pub pointer_word_count: usize,
    /// Whether the type has an array of length 0, which stands for elements beyond its size.
    pub has_unsized_array: bool,
    /// Whether the type ends in an array of one plain element, which in C often stands for more.
    pub has_short_tail: bool,
    /// Whether some bytes of the type are a floating-point number or padding.
    pub has_number: bool,
    /// The bytes of a value in which all bits are set that are no padding, or null if the compiler
    /// cannot tell.
    pub value_bits: *const u8,
    /// What a file records of the type's members.
    pub outline: Text,
}

/// A C++ type. Each type has one constant `Type`, whose address identifies the type.
#[repr(C)]
pub struct Type {
    /// The type's name as the compiler spells it: `name_length` bytes, with no NUL at the end.
    pub name: *const c_char,
    pub name_length: usize,
    pub size: usize,
    pub align: usize,
    /// Returns what reflection finds in the type. It is null for a type that can hold no pointer.
    pub reflect: Option<extern "C" fn() -> *const Reflection>,
    /// Whether the type has a destructor that does something, as a type that owns memory has.
    pub has_destructor: bool,
    /// True if the type has fields, and is not itself one pointer or one container.
    pub is_record: bool,
    /// True if the type is a raw pointer.
    pub is_pointer: bool,
    /// True if the type is one or several floating-point numbers, and nothing else.
    pub is_floating_point: bool,
}

// SAFETY: a `Type` is a constant, and so is the name that it points to.
unsafe impl Sync for Type {}

/// What the values of a shape lead to. The library has faster loops for the two forms of rows.
#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum Form {
    /// Nothing: the values are copied as bytes.
    Plain,
    /// Whatever their `describe` reports.
    Described,
    /// Each value is a pointer at an inner level of an `f.array`. Describing it evaluates a count,
    /// and does not read the value.
    CountedPointer,
    /// Each value is such a pointer, and its elements are plain.
    PlainRow,
    /// Each value is a `std::vector` whose elements are plain.
    PlainVector,
}

/// Which device address of a value the program gets. Kernels may change the value through it.
#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum Given {
    /// None, since the address is for the header alone.
    Nothing,
    /// The one that `get()` returns, or that of a member there.
    Pointee,
    /// Any other.
    Inner,
}

/// A pointer in a host copy that may lead into an entry of a map.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct SnapshotLink {
    /// The address of the pointer itself.
    pub at: usize,
    /// By how many bytes the pointer lies behind the start of its target.
    pub shift: usize,
    /// The size of the target. It is 0 for an alias.
    pub bytes: usize,
}

/// What a shape's functions need besides the value. They receive it as `state`.
#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum StateKind {
    /// Nothing.
    None,
    /// Counts that are all integers.
    Integers,
    /// A callable of the user's, which may refer to the values around it.
    Closure,
}

/// A type together with one way to describe it. This is the shape of a *type*, and says nothing of
/// the lengths and the pointers that make up the shape of a value.
///
/// A callback that returns false or null has left its
/// exception, if there was one, in the `Call`.
#[repr(C)]
pub struct Shape {
    pub ty: &'static Type,
    pub form: Form,
    pub state_kind: StateKind,
    /// Whether the state may refer to variables that do not last: those of the `describe` that made
    /// it, or for a root those of the caller. An upload records the calls of such a root.
    pub borrows: bool,
    /// The size of the closure that the state's first word points to. It is 0 unless that is a
    /// closure which can refer to variables and owns no memory.
    pub closure_bytes: usize,
    /// Whether the values report nothing but their table pointers, and so lead nowhere.
    pub has_only_tables: bool,
    /// For rows and vectors of plain values: whether the elements are const.
    pub is_const: bool,
    /// For rows of plain values: whether all rows have the same count.
    pub uniform_count: bool,
    /// For rows and vectors of plain values: the shape of the elements.
    pub row_element: Option<&'static Shape>,
    /// Reports each field of `value`, which has `index` in its array, to `visitor`. It is null for
    /// plain values.
    pub describe: Option<
        unsafe extern "C" fn(
            state: *const c_void,
            value: *mut c_void,
            index: usize,
            visitor: *mut Visitor,
        ) -> bool,
    >,
    /// For rows of plain values: writes the counts of `n` rows, from the row `first`, to `out`.
    pub row_counts: Option<
        unsafe extern "C" fn(
            state: *const c_void,
            first: usize,
            n: usize,
            out: *mut i64,
            call: *const Call,
        ) -> bool,
    >,
    /// Describes the `n` structs at `values`, whose first has the index `first`, for as long as
    /// they follow the pattern of `batch` and have small rows. Returns how many did. It is null
    /// unless the values are described structs.
    pub describe_rows: Option<
        unsafe extern "C" fn(
            state: *const c_void,
            values: *mut c_void,
            first: usize,
            n: usize,
            batch: *mut RowBatch,
        ) -> usize,
    >,
    /// Copies a state, so that the copy outlives the `describe` whose stack the state is on. It is
    /// null if there is no state.
    pub clone_state:
        Option<unsafe extern "C" fn(state: *const c_void, call: *const Call) -> *mut c_void>,
    /// Frees a copy that `clone_state` made.
    pub drop_state: Option<unsafe extern "C" fn(state: *mut c_void)>,
}

/// How a `describe` reported a field. Most kinds have the name of their `nestra::Fields` member.
#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum FieldKind {
    /// A pointer to `count` elements.
    Array,
    /// A pointer to `count` zeroed elements that exist only on the device.
    Scratch,
    /// A pointer to text that ends in NUL.
    String,
    /// A `std::vector`.
    Vector,
    /// A pointer to `count` elements that another standard container owns. Its `shift` only tells
    /// where they are on the host.
    Owned,
    /// A pointer with room for `count` elements on the host, and to `count` elements in a mirror.
    Growable,
    /// A `std::unique_ptr` to one object.
    UniquePtr,
    /// A pointer to one object, which other pointers may share.
    Object,
    /// A pointer into something else that the upload copies.
    Alias,
    /// A pointer that is a device pointer already.
    Keep,
    /// A member that is zero on the device. `count` is 1 if the program has named the member in
    /// `f.skip`. It is -1 for the unused bytes of an optional or a variant, which only the walk for
    /// an image gets.
    Skip,
    /// A word that is `count` on the device, and stays as it is on the host.
    Constant,
    /// A member that `shape` describes. Only a walk that is recorded gets this call.
    Member,
    /// Fails the walk. `state` is the reason, which ends in NUL, and `count` is 1 if the device's
    /// data is at fault. The field has `usize::MAX` bytes.
    Refused,
    /// A member that holds only numbers, whatever they look like. In the walk for an image, a
    /// positive `count` is the capacity in bytes of the `Growable` that was reported just before.
    Plain,
    /// A whole value that reflection cannot see into, and whose own `describe` has just run. The
    /// call only tells the check for forgotten pointers that the value is accounted for.
    Opaque,
}

/// A field's name for error messages, linked to the names of the members around the field.
#[repr(C)]
pub struct FieldName<'a> {
    /// The text that `f.named` was given, or null.
    pub text: *const c_char,
    pub outer: Option<&'a FieldName<'a>>,
}

/// The integer variable that a `describe` passed as a count.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct CountVariable {
    /// It is null if the count is no integer.
    pub at: *const c_void,
    pub bytes: u8,
    pub is_signed: bool,
}

/// One call that a `describe` makes on its `nestra::Fields`.
#[repr(C)]
pub struct FieldCall<'a> {
    pub kind: FieldKind,
    /// Whether the field points to const. In a call without a `shape`, it tells that the field is a
    /// pointer of `f.keep` or `f.resident`, which means something on one device only.
    pub is_const: bool,
    /// The field's own address and size.
    pub field: *mut c_void,
    pub bytes: usize,
    /// The count as the `describe` gave it, which may be negative.
    pub count: i64,
    /// By how many bytes the pointer lies behind the start of its target. It is not 0 for a pointer
    /// to a second base class, or for an array whose indices do not start at 0.
    pub shift: i64,
    pub count_variable: CountVariable,
    /// The shape and the state of what the field points to. The kinds from `Keep` on have neither,
    /// except as `Member` and `Refused` say.
    pub shape: Option<&'static Shape>,
    pub state: *const c_void,
    pub name: &'a FieldName<'a>,
}

/// What the headers must know of the walk that runs a description.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Walk {
    /// Identifies the device. It is another after `cudaDeviceReset`.
    pub device: usize,
    /// The number of the GPU, or -1 for the emulator.
    pub ordinal: c_int,
    /// How many threads a description may use, itself included.
    pub threads: usize,
    /// The host memory in which values are copies of the device's.
    pub copy_start: usize,
    pub copy_bytes: usize,
    /// Whether that is a host mirror, in which nothing has been checked yet.
    pub is_mirror: bool,
    /// Tells the walks over different mirrors apart.
    pub number: u64,
    /// Whether the calls are recorded, to be replayed in later walks.
    pub is_recorded: bool,
    /// Whether a host value is walked beside the pointers that the device has now.
    pub follows_device: bool,
}

/// An `Upload` that `f.resident` has named, and the pointer that the host value has for it.
#[repr(C)]
pub struct NamedResident {
    pub upload: *const c_void,
    pub host: *const c_void,
}

/// The device memory of a growable array, and the host's elements to write there.
#[repr(C)]
pub struct ReservedArray {
    pub address: DeviceAddress,
    pub elements: *const c_void,
    pub bytes: usize,
    /// The host's pointer to the elements.
    pub field: *const c_void,
}

/// Receives the calls of one `describe`. The library extends it with the state of its walk.
#[repr(C)]
pub struct Visitor {
    /// Returns false if the `describe` must stop. It is null in a visitor of the header's own.
    pub on_field:
        Option<unsafe extern "C" fn(visitor: *mut Visitor, field: &FieldCall<'_>) -> bool>,
    pub call: *const Call,
    pub walk: *const Walk,
}

/// One call that the `describe` of each value in a [`RowBatch`] is expected to make.
#[repr(C)]
pub struct PatternCall {
    pub kind: FieldKind,
    pub is_const: bool,
    /// The place of the count in the value. Both are 0 unless the count is a member.
    pub count_bytes: u16,
    pub count_offset: u32,
    /// The field's place in the value.
    pub offset: u32,
    pub bytes: u32,
    /// The shape of the elements if the field leads to a row, and otherwise null.
    pub shape: Option<&'static Shape>,
}

/// The address and the size of one row of a [`RowBatch`].
#[derive(Clone, Copy)]
#[repr(C)]
pub struct BatchRow {
    pub start: usize,
    pub bytes: usize,
}

/// Some structs whose `describe` makes the same calls, and the rows that they hold.
#[repr(C)]
pub struct RowBatch {
    pub calls: *const PatternCall,
    pub call_count: usize,
    /// Receives the rows, value after value.
    pub rows: *mut BatchRow,
    /// A row is small if it has fewer bytes than this.
    pub row_limit: usize,
    /// True if `rows` are only read. A value must then have rows of their sizes.
    pub compares: bool,
    /// True if the values are a copy of the device's, on which a `describe` may crash.
    pub is_copy: bool,
    /// Is set if a value has not followed the pattern. An exception of its `describe` is dropped.
    pub has_deviated: bool,
}

/// The root of a host value.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct HostRoot {
    /// In an upload, null stands for a value of zeros.
    pub at: *mut c_void,
    /// The address by which the value is recognised in a later call: the root's own, or the one
    /// that it holds if it is a pointer. It is null for a temporary, whose address will be another
    /// value's.
    pub identity: *const c_void,
}

/// A `__device__` or `__constant__` variable that is to hold an upload.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Symbol {
    pub address: DeviceAddress,
    /// Whether the variable holds a copy of the root. Otherwise it holds the root's address.
    pub by_value: bool,
}

/// How rows of plain values are stored on the device.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum ListLayout {
    /// `nestra::Pitched`: rows of one length, a fixed number of bytes apart.
    Pitched,
    /// `nestra::Interleaved`: the elements of neighbouring rows alternate.
    Interleaved,
    /// `nestra::Flat`: one array of values, and one of offsets.
    Csr,
}

/// One row on the host. The library trusts it as C trusts a pointer, until the call returns.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Span {
    pub start: *mut u8,
    /// The number of elements as the user gave it, which may be negative.
    pub count: i64,
}

/// Rows of plain values on the host, and the layout that they have on the device.
#[repr(C)]
pub struct HostRows {
    /// The shape of the elements, which are plain.
    pub element: &'static Shape,
    pub layout: ListLayout,
    /// The number of rows as the user gave it, which may be negative.
    pub count: i64,
    /// The length that was given for all rows, or 0 if each row has its own.
    pub columns: i64,
    /// True if `get_rows` leaves the counts out. The rows then have the lengths that they had when
    /// they were last uploaded from pointers.
    pub has_old_lengths: bool,
    /// Whether the rows are a `T**`, and not vectors.
    pub is_pointers: bool,
    pub state: *const c_void,
    /// Writes `n` rows, from the row `first`, to `out`. Any thread may call it. It returns false
    /// after it has left an exception in the `Call`.
    pub get_rows: unsafe extern "C" fn(
        state: *const c_void,
        first: usize,
        n: usize,
        out: *mut Span,
        call: *const Call,
    ) -> bool,
    /// The host's array of pointers or of vectors, by which the rows are recognised in a later
    /// call.
    pub table: *const c_void,
}

/// Where uploaded rows are, and how large. Each layout uses only some of the fields.
#[repr(C)]
pub struct RowsInfo {
    /// The container that kernels take.
    pub root: DeviceAddress,
    /// The elements of pitched or CSR rows.
    pub data: DeviceAddress,
    /// The offsets of CSR rows.
    pub offsets: DeviceAddress,
    pub rows: usize,
    /// The length of each pitched row.
    pub columns: usize,
    /// The distance between pitched rows, in bytes.
    pub pitch: usize,
    /// The number of elements in all rows.
    pub elements: usize,
    /// The device memory that the rows take.
    pub bytes: usize,
}

/// The sizes of a heap. `nestra::Heap` documents them.
#[repr(C)]
pub struct HeapStats {
    pub live_bytes: usize,
    pub peak_bytes: usize,
    pub reserved_bytes: usize,
}

/// A `std::istream` or a `std::ostream`.
#[repr(C)]
pub struct ByteStream {
    pub state: *mut c_void,
    /// Reads or writes up to `len` bytes, and returns how many it did. It returns -1 after it has
    /// left an exception in the `Call`.
    pub transfer: unsafe extern "C" fn(
        state: *mut c_void,
        bytes: *mut u8,
        len: usize,
        call: *const Call,
    ) -> i64,
}

/// What a file or a message must know of the type of a handle. A call that only writes needs the
/// first two fields.
#[repr(C)]
pub struct HandleType {
    pub name: Text,
    /// For the handle of a layout, an empty list of its rows, which tells their type. The upload of
    /// such a handle is a `RowsUpload`, and that of any other is an `Upload`.
    pub rows: Option<&'static HostRows>,
    /// How a root without counts is described. The shape is null if the type alone does not tell.
    pub shape: Option<&'static Shape>,
    pub state: *const c_void,
    /// The number of counts that a root of this type can have, and how such a root is described.
    pub stars: usize,
    pub counted_shape: Option<&'static Shape>,
    pub counted_state: *const c_void,
    /// What that description takes its counts from.
    pub counts: *mut c_void,
    /// Adds `n` counts to a `level` there. It returns false after it has left an exception in the
    /// `Call`.
    pub add_counts: unsafe extern "C" fn(
        counts: *mut c_void,
        level: usize,
        added: *const usize,
        n: usize,
        call: *const Call,
    ) -> bool,
}

/// An MPI communicator. Each function returns MPI's error code.
#[repr(C)]
pub struct Communicator {
    pub state: *const c_void,
    pub rank: c_int,
    pub size: c_int,
    pub send: unsafe extern "C" fn(
        state: *const c_void,
        to: c_int,
        bytes: *const u8,
        len: c_int,
    ) -> c_int,
    /// Waits for the next message from a rank, and writes its size to `len`.
    pub probe: unsafe extern "C" fn(state: *const c_void, from: c_int, len: &mut c_int) -> c_int,
    pub receive: unsafe extern "C" fn(
        state: *const c_void,
        from: c_int,
        bytes: *mut u8,
        len: c_int,
    ) -> c_int,
}

/// The functions of `<nestra/mpi.hpp>`.
#[derive(Clone, Copy)]
#[repr(u8)]
#[allow(dead_code, reason = "the header makes the values")]
pub enum Exchange {
    Send,
    Receive,
    Broadcast,
    Scatter,
    Gather,
}
