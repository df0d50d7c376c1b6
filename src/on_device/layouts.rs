//! The memory of a layout, for libraries that take pointers.

use std::any::{TypeId, type_name};
use std::fmt;

use nestra_backend::error;

use super::reader::Reader;
use super::{Home, OnDevice, Place, path};
use crate::layout::{Pitched, Soa};
use crate::shape::layouts::{Columns, PitchedContainer, SoaContainer};
use crate::shape::short_name;
use crate::{DevicePtr, Nested, Result};

/// Where the rows of a pitched layout are, in the terms of cuBLAS and `cudaMemcpy2D`. The rows of
/// all planes of a 3-D array follow each other.
///
/// It holds as long as [`OnDevice::address`] does.
pub struct Matrix<T> {
    data: DevicePtr<T>,
    pitch: usize,
    rows: usize,
    columns: usize,
}

impl<T: Nested> Matrix<T> {
    /// The first element of the first row. It is null if there is no row. A kernel takes it as it
    /// is, and [`DevicePtr::address`] gives the `CUdeviceptr` that other libraries take.
    pub fn data(&self) -> DevicePtr<T> {
        self.data
    }

    /// The distance between rows in bytes, as `cudaMemcpy2D` takes it.
    pub fn pitch(&self) -> usize {
        self.pitch
    }

    /// The distance between rows in elements: cuBLAS's leading dimension.
    pub fn stride(&self) -> usize {
        self.pitch / T::__FORM.element.size
    }

    /// The number of rows, over all planes.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The length of each row.
    pub fn columns(&self) -> usize {
        self.columns
    }
}

impl<T> fmt::Debug for Matrix<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            data,
            pitch,
            rows,
            columns,
        } = self;
        write!(f, "Matrix({rows} × {columns} at {data:?}, pitch {pitch})")
    }
}

impl<T: Nested> OnDevice<T> {
    /// The value's own place, once queued launches have ended.
    fn settled_place(&self) -> Result<Place> {
        match self.find::<T>("")?.home {
            Home::Part(place) => Ok(place),
            Home::Whole(_) => unreachable!("a path leads to a part"),
        }
    }

    fn rows_of<C: Nested>(&self) -> Result<Matrix<C>> {
        let header = path::pitched(self.settled_place()?, C::__FORM.element)?;
        Ok(Matrix {
            data: DevicePtr::new(header.address),
            pitch: header.row.size,
            rows: header.rows(),
            columns: header.extents[2],
        })
    }
}

impl<C: PitchedContainer> OnDevice<Pitched<C>> {
    /// Waits for queued launches, and gives the pointer and the pitch.
    pub fn matrix(&self) -> Result<Matrix<C::Cell>> {
        self.rows_of()
    }
}

#[cfg(feature = "ndarray")]
impl<T: Nested, D> OnDevice<ndarray::Array<T, D>>
where
    ndarray::Array<T, D>: PitchedContainer,
{
    /// Waits for queued launches, and gives the pointer and the pitch.
    pub fn matrix(&self) -> Result<Matrix<T>> {
        self.rows_of()
    }
}

impl<C: SoaContainer> OnDevice<Soa<C>> {
    /// Waits for queued launches, and gives the column of the field at `path`, such as
    /// `position.x`: one `F` for each struct, without gaps. It is null if there is no struct, and
    /// holds as long as [`address`](Self::address) does.
    pub fn column<F: Nested>(&self, path: &str) -> Result<DevicePtr<F>> {
        let (place, columns) = (self.settled_place()?, Columns::of::<C::Item>());
        let wanted = path.strip_prefix('.').unwrap_or(path);
        let Some(column) = columns.all.iter().find(|it| it.path[1..] == *wanted) else {
            let known: Vec<_> = columns.all.iter().map(|it| &it.path[1..]).collect();
            let known = known.join("`, `");
            return Err(error!(
                InvalidArgument,
                "`{}` has no column `{path}`, only `{known}`", place.name
            ));
        };
        if !path::is_or_travels_as((column.ty)(), TypeId::of::<F>()) {
            return Err(error!(
                InvalidArgument,
                "the column `{path}` of `{}` holds `{}`, not `{}`",
                place.name,
                short_name((column.ty)().rust_name),
                short_name(type_name::<F>())
            ));
        }
        Ok(DevicePtr::new(
            match Reader::default().header(&place.part)? {
                (_, 0) => 0,
                _ => self.find::<F>(&format!("[0].{wanted}"))?.address(),
            },
        ))
    }
}
