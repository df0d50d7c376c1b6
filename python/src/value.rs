//! A value on a device, and its parts.
//!
//! Invariant: objects are borrowed only inside [`with_root`] and [`Part::overwrite_arrays`]. The
//! engine never calls into Python, so nothing runs there but the engine and the walks.

#![allow(unsafe_code)]

use std::sync::{Arc, Mutex};

use nestra_backend::error::{ErrorKind, Result};
use nestra_backend::{error, lock};
use nestra_engine::PlacedPlan;
use nestra_engine::columnar::{self, Buffer, Column, ColumnRun};
use nestra_engine::mirror::HostMirror;
use nestra_engine::resident::{self, HostValue, Options, Resident, Wanted};
use nestra_engine::traverse::Typed;
use nestra_engine::walk::{Pack, Source};
use nestra_schema::{Path, TypeIx};
use pyo3::buffer::PyBuffer;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::device::Engine;
use crate::download::{Arrays, build};
use crate::error::Raise;
use crate::gil::{self, DropWithoutGil};
use crate::objects::Object;
use crate::types::Types;
use crate::upload::{Root, Upload, is_refusal};

/// A whole value. No thread waits for the GIL while it holds the lock.
struct Value {
    resident: DropWithoutGil<Mutex<Resident>>,
    types: Py<Types>,
    /// For each type, the containers in which its lists were uploaded.
    containers: Vec<u8>,
}

/// The root of a value, or something inside it.
#[pyclass(frozen, module = "nestra._native")]
pub struct Part {
    /// This field is dropped before `value`, which then frees the memory without the GIL.
    pub part: resident::Part,
    value: Arc<Value>,
}

/// The shared objects of a normal form: the index of each pointer type, and the list of its
/// objects.
type Pools = Vec<(usize, Py<PyAny>)>;

/// The first of `types`, as the root of a value that messages call `name`.
pub fn typed(types: &Types, name: &str) -> PyResult<Typed> {
    Ok(Typed {
        path: Path::new(name),
        ..Typed::new(types.schema.clone(), types.at(0)?)
    })
}

/// Lends `send` the `value` of the type `typed`. It is in normal form if there are `pools`.
fn with_root<R>(
    (types, typed): (&Types, Typed),
    (value, pools): (&Py<PyAny>, Option<&Pools>),
    memory_bytes: usize,
    send: impl FnOnce(&Root<'_>) -> Result<R>,
) -> Result<(R, Vec<u8>)> {
    let upload = Upload::new(types, pools.is_some(), memory_bytes);
    let pools = pools.into_iter().flatten().filter_map(|(index, objects)| {
        // SAFETY: by the invariant, no Python code runs until this function returns.
        let objects = unsafe { Object::new(objects) }.list()?;
        Some((types.schema.types().nth(*index)?, objects))
    });
    let root = Root {
        upload: &upload,
        typed,
        // SAFETY: as above.
        value: &unsafe { Object::new(value) },
        pools: pools.collect(),
    };
    send(&root).map(|sent| (sent, upload.containers()))
}

/// Uploads `value` as the first of `types`. It gives `None` if the value must be normalized first.
#[pyfunction]
pub fn upload_objects(
    py: Python<'_>,
    engine: &Engine,
    types: Py<Types>,
    name: &str,
    value: Py<PyAny>,
    pools: Option<Pools>,
) -> PyResult<Option<Part>> {
    let (engine, typed) = (engine.get(), (types.get(), typed(types.get(), name)?));
    let memory_bytes = engine.backend().info().memory_bytes;
    let send = |root: &Root<'_>| Resident::upload(engine, root, Options::default());
    match with_root(typed, (&value, pools.as_ref()), memory_bytes, send) {
        Err(error) if pools.is_none() && is_refusal(&error) => Ok(None),
        sent => {
            let (resident, containers) = sent.or_raise(py)?;
            Ok(Some(Part::root(resident, types, containers)))
        }
    }
}

/// The device bytes of the normal form `value` of the first of `types`, which has no pointers.
#[pyfunction]
pub fn pack(py: Python<'_>, types: &Types, value: Py<PyAny>) -> PyResult<Vec<u8>> {
    let typed = typed(types, "")?;
    let mut bytes = vec![0; typed.root_bytes()];
    let write = |root: &Root<'_>| {
        root.run().pack(0..1, &mut bytes, &mut Pack::for_leaves());
        Ok(())
    };
    with_root((types, typed), (&value, Some(&Vec::new())), 0, write).or_raise(py)?;
    Ok(bytes)
}

struct Columns<'a>(&'a Column<'a>, Typed);

impl<'a> HostValue for Columns<'a> {
    type Run = ColumnRun<'a>;
    type Type = Typed;

    fn roots(&self) -> Vec<Self::Run> {
        vec![self.0.root()]
    }

    fn place(&self, _: &PlacedPlan<'_>, _: &[Self::Run]) -> Result<Typed> {
        Ok(self.1.clone())
    }
}

/// A number of values, and their buffers, each with the size of its numbers.
type Chunk = (usize, Vec<(PyBuffer<u8>, usize)>);

/// Uploads a list of the first of `types`, whose elements are in `chunks`.
#[pyfunction]
pub fn upload_columns(
    py: Python<'_>,
    engine: &Engine,
    types: Py<Types>,
    name: &str,
    chunks: Vec<Chunk>,
) -> PyResult<Part> {
    fn lend((buffer, width): &(PyBuffer<u8>, usize)) -> PyResult<Buffer<'_>> {
        let bytes = match buffer.len_bytes() {
            _ if !buffer.is_c_contiguous() => return Err(PyValueError::new_err("it has gaps")),
            0 => &[],
            // SAFETY: the buffer is contiguous, and stays where it is until it is released.
            len => unsafe { std::slice::from_raw_parts(buffer.buf_ptr().cast(), len) },
        };
        let width = *width;
        Ok(Buffer { bytes, width })
    }
    let lent = (chunks.iter())
        .map(|(len, buffers)| Ok((*len, buffers.iter().map(lend).collect::<PyResult<_>>()?)));
    let (lent, typed) = (
        lent.collect::<PyResult<Vec<_>>>()?,
        typed(types.get(), name)?,
    );
    let resident = py.detach(|| {
        let column = Column::list(&typed.schema, typed.ty, &lent)?;
        Resident::upload(engine.get(), &Columns(&column, typed), Options::default())
    });
    Ok(Part::root(resident.or_raise(py)?, types, Vec::new()))
}

/// Bytes that Arrow can use without a copy.
#[pyclass(frozen, module = "nestra._native")]
pub struct HostBuffer(Vec<u8>);

#[pymethods]
impl HostBuffer {
    /// The host address of the bytes, and their number.
    fn span(&self) -> (usize, usize) {
        (self.0.as_ptr().expose_provenance(), self.0.len())
    }
}

impl Part {
    pub fn root(resident: Resident, types: Py<Types>, containers: Vec<u8>) -> Self {
        let (part, engine) = (resident.root(), resident.storage().engine().clone());
        let value = Arc::new(Value {
            resident: DropWithoutGil::new(Mutex::new(resident), &engine),
            types,
            containers,
        });
        Self { part, value }
    }

    fn engine(&self) -> &Arc<nestra_engine::Engine> {
        self.value.resident.engine()
    }

    pub fn resident(&self) -> &Mutex<Resident> {
        &self.value.resident
    }

    fn is_root(&self) -> bool {
        self.part.ty() == self.part.whole().ty
            && self.part.address() == self.part.storage().address()
    }

    /// Waits for the launches that use the value. A failed check in one of them is reported by a
    /// later call.
    pub fn synchronize(&self, py: Python<'_>) -> PyResult<()> {
        let part = self.part.clone();
        gil::wait(py, self.engine(), move || part.synchronize())
    }

    /// Waits, and runs `work` on the part without the GIL.
    fn when_idle<R: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&resident::Part) -> Result<R> + Send,
    ) -> PyResult<R> {
        self.synchronize(py)?;
        py.detach(|| work(&self.part)).or_raise(py)
    }

    fn bytes_in<'m>(&self, (mirror, root): &'m (HostMirror, usize)) -> &'m [u8] {
        mirror.at(*root..*root + self.part.bytes())
    }

    /// Waits, and lends `send` the normal form `value` as a value of the type `ty`.
    fn send<R>(
        &self,
        py: Python<'_>,
        ty: TypeIx,
        value: (&Py<PyAny>, Option<&Pools>),
        send: impl FnOnce(&Root<'_>) -> Result<R>,
    ) -> PyResult<R> {
        self.synchronize(py)?;
        let typed = Typed {
            ty,
            ..Typed::clone(self.part.whole())
        };
        let memory_bytes = self.engine().backend().info().memory_bytes;
        let sent = with_root((self.value.types.get(), typed), value, memory_bytes, send);
        Ok(sent.or_raise(py)?.0)
    }
}

#[pymethods]
impl Part {
    fn address(&self) -> u64 {
        self.part.address()
    }

    /// The size of the whole value as it was uploaded.
    fn value_bytes(&self) -> usize {
        lock(&self.value.resident).bytes()
    }

    /// The size of the part, without what it leads to.
    fn own_bytes(&self) -> usize {
        self.part.bytes()
    }

    /// For each type of the whole value, the containers in which its lists were uploaded. It may be
    /// empty.
    fn containers(&self) -> &[u8] {
        &self.value.containers
    }

    /// Whether the part is or holds the key of a map or a set.
    fn is_in_key(&self) -> bool {
        self.part.is_in_key
    }

    /// Finds the part at `path` from this one, which has the type with the index `ty`.
    fn find(&self, py: Python<'_>, path: &str, ty: usize) -> PyResult<Self> {
        let types = self.value.types.get();
        let ty = types.at(ty)?;
        let part = self.when_idle(py, |part| {
            let wanted = Wanted {
                ty: Some(ty),
                name: &|| types.schema[ty].name.shown.to_string(),
                refusal: &|_, _| None,
            };
            part.find(path, &wanted)
        })?;
        let value = self.value.clone();
        Ok(Self { part, value })
    }

    /// The part's own bytes, without what it points to.
    fn read(&self, py: Python<'_>) -> PyResult<Vec<u8>> {
        self.when_idle(py, resident::Part::read)
    }

    fn download<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let found = self.when_idle(py, resident::Part::validated_mirror)?;
        let types = (self.value.types.get(), &self.value.containers[..]);
        let built = build(py, types, &found.0, self.part.ty(), self.bytes_in(&found));
        found.0.check().or_raise(py).and(built)
    }

    /// The buffers of the part, as a column with one value.
    fn download_columns(&self, py: Python<'_>) -> PyResult<Vec<HostBuffer>> {
        let buffers = self.when_idle(py, |part| {
            if self.is_root()
                && let Some(buffers) = columnar::split_rows(&lock(&self.value.resident))?
            {
                return Ok(buffers);
            }
            let (found, threads) = (
                part.validated_mirror()?,
                self.engine().transfers().threads(),
            );
            let (schema, bytes) = (&part.whole().schema, self.bytes_in(&found));
            let buffers = columnar::split(&found.0, schema, part.ty(), bytes, threads);
            found.0.check()?;
            let path = part.path();
            buffers.map_err(|cause| error!(InvalidArgument, "`{path}` has no columns: {cause}"))
        })?;
        Ok(buffers.into_iter().map(HostBuffer).collect())
    }

    /// Overwrites `host` if it is an array or a list of arrays with the part's lengths, and tells
    /// whether it was. If it was not, some of its numbers may have been overwritten all the same.
    fn overwrite_arrays(&self, py: Python<'_>, host: Py<PyAny>) -> PyResult<bool> {
        self.when_idle(py, |part| part.storage().wait_for_download())?;
        let downloaded = {
            // SAFETY: by the invariant, no Python code runs in this block.
            let root = unsafe { Object::new(&host) };
            let (types, threads) = (self.value.types.get(), self.engine().transfers().threads());
            let Some(mut arrays) = Arrays::sink(types, self.part.ty(), &root, threads) else {
                return Ok(false);
            };
            match self.is_root() {
                true => lock(&self.value.resident).download(&mut arrays),
                false => self.part.download(&mut arrays),
            }
        };
        match downloaded {
            Err(error) if error.kind() == ErrorKind::InvalidData => Ok(false),
            other => other.map(|()| true).or_raise(py),
        }
    }

    /// Replaces the whole value by a normal form, in the same memory if that suits it, and gives
    /// its root.
    fn update_whole(&self, py: Python<'_>, value: Py<PyAny>, pools: Pools) -> PyResult<Self> {
        let part = self.send(py, self.part.whole().ty, (&value, Some(&pools)), |root| {
            let mut resident = lock(&self.value.resident);
            resident.update(root).map(|()| resident.root())
        })?;
        let value = self.value.clone();
        Ok(Self { part, value })
    }

    /// Overwrites the elements where they are, if the part is a list of the length of the normal
    /// form `value` whose elements hold no pointers. It tells whether the part was one.
    fn update_elements(&self, py: Python<'_>, value: Py<PyAny>) -> PyResult<bool> {
        self.send(py, self.part.ty(), (&value, Some(&Vec::new())), |root| {
            let elements = root.plain_elements();
            elements.map_or(Ok(false), |(run, len)| self.part.update_elements(run, len))
        })
    }

    /// Replaces the part by a normal form that holds no shared pointer.
    fn update(&self, py: Python<'_>, value: Py<PyAny>) -> PyResult<()> {
        self.send(py, self.part.ty(), (&value, Some(&Vec::new())), |root| {
            self.part.update(root.run())
        })
    }
}
