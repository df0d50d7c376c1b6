//! Handles to one part of an uploaded value.

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use nestra_backend::error;
use nestra_backend::lock;

use super::reader::Reader;
use super::{Home, OnDevice, path};
use crate::shape::schema::Schema;
use crate::shape::{self, Origin, Pools, Traits, short_name};
use crate::{Nested, Result, heap};

/// A part of an upload that can be read, made by [`OnDevice::part`]. It is used as an
/// [`OnDevice<T>`] is.
pub struct Part<'a, T>(OnDevice<T>, PhantomData<&'a ()>);

/// A part of an upload that can be changed too, made by [`OnDevice::part_mut`]. It is used as an
/// [`OnDevice<T>`] is.
pub struct PartMut<'a, T>(OnDevice<T>, PhantomData<&'a mut ()>);

/// Where a part is.
#[derive(Clone)]
pub(super) struct Place {
    pub part: nestra_engine::Part,
    /// The path to it, from the type of the whole.
    pub name: String,
    /// Whether the path goes through an `Rc` or an `Arc`.
    pub shared: bool,
    /// Whether it goes into the key of a map or a set.
    pub key: bool,
    /// How often each handle that it was taken from had been borrowed mutably by then.
    borrows: Vec<(Arc<AtomicU64>, u64)>,
}

impl<T: Nested> OnDevice<T> {
    /// Waits for queued launches, and finds the `P` at `path`, so that it can be downloaded or
    /// passed to a kernel without the rest.
    ///
    /// A path has Rust's field names, indices and variants: `rows[3]`, `shapes[0].Circle.radius`.
    /// It goes through boxes, options, cells and shared pointers by itself. One that leads nowhere,
    /// or to another type, is an error that says where it ended. Each pointer on it costs one small
    /// copy, so keep a part that you use often.
    ///
    /// ```
    /// #[derive(nestra::Nested)]
    /// struct Table {
    ///     rows: Vec<Vec<f32>>,
    /// }
    ///
    /// let device = nestra::Device::auto()?;
    /// let mut table = device.upload(&Table { rows: vec![vec![1.0], vec![2.0]] })?;
    /// table.part_mut("rows[1]")?.update(&vec![5f32, 6.0])?;
    /// assert_eq!(table.part::<f32>("rows[1][1]")?.download()?, 6.0);
    /// # Ok::<(), nestra::Error>(())
    /// ```
    pub fn part<P: Nested>(&self, path: &str) -> Result<Part<'_, P>> {
        self.find(path).map(|found| Part(found, PhantomData))
    }

    /// Like [`part`](Self::part), for one that can also be updated, or passed as `&mut P`.
    ///
    /// An update writes numbers, and rows of the same length, in place. Anything else gets new
    /// memory, which is freed in time. `P` cannot be updated if it holds an `Rc` or an `Arc`.
    pub fn part_mut<P: Nested>(&mut self, path: &str) -> Result<PartMut<'_, P>> {
        self.end_parts();
        let found = self.find(path)?;
        match &found.home {
            Home::Part(Place {
                key: true, name, ..
            }) => Err(error!(
                InvalidArgument,
                "`{name}` is or holds a key, which would leave its place in the order; update the whole map or set"
            )),
            _ => Ok(PartMut(found, PhantomData)),
        }
    }

    /// The borrow checker has ended them already, unless one was moved out of its [`PartMut`].
    #[inline]
    pub(crate) fn end_parts(&self) {
        self.borrows.fetch_add(1, Relaxed);
    }

    pub(super) fn find<P: Nested>(&self, path: &str) -> Result<OnDevice<P>> {
        let mut start = match &self.home {
            Home::Whole(resident) => Place {
                part: resident.root(),
                name: short_name(type_name::<T>()),
                shared: false,
                key: false,
                borrows: Vec::new(),
            },
            Home::Part(place) => place.clone(),
        };
        start.check()?;
        (start.borrows).push((self.borrows.clone(), self.borrows.load(Relaxed)));
        self.buffer().wait()?;
        let mut remembered = std::mem::take(&mut *lock(&self.last_path));
        let place = loop {
            let mut reader = Reader::new(std::mem::take(&mut remembered));
            let found = path::follow(
                start.clone(),
                T::__type(),
                &self.pools,
                path,
                &P::__type(),
                &mut reader,
            );
            if reader.was_right()? {
                *lock(&self.last_path) = reader.read;
                break found?;
            }
        };
        Ok(OnDevice {
            home: Home::Part(place),
            last_path: Default::default(),
            borrows: Arc::default(),
            pools: self.pools.clone(),
            bindings: self.bindings.clone(),
            value: PhantomData,
        })
    }
}

impl Place {
    pub fn check(&self) -> Result<()> {
        if (self.borrows.iter()).any(|(now, then)| now.load(Relaxed) != *then) {
            return Err(error!(
                InvalidArgument,
                "the part `{}` was moved out of its borrow, and the value has changed since",
                self.name
            ));
        }
        Ok(())
    }

    pub fn origin<T: Nested>(&self) -> Result<Origin<'_>> {
        self.check()?;
        // It might reach the value that it lies in, and would then be built twice.
        if self.shared && Schema::of::<T>().traits.contains(Traits::SHARED) {
            return Err(error!(
                InvalidArgument,
                "`{}` lies in a shared value and leads to others; download the pointer to that value",
                self.name
            ));
        }
        Ok(Origin::Part(&self.part, &self.name))
    }

    pub fn update<T: Nested>(&self, value: &T) -> Result<()> {
        self.check()?;
        let schema = Schema::of::<T>();
        if schema.traits.contains(Traits::SHARED) {
            return Err(error!(
                InvalidArgument,
                "`{}` can hold shared values, which only an update of the whole can place",
                self.name
            ));
        }
        let (buffer, pools) = (self.part.buffer(), Pools::default());
        let sent = shape::upload(value, buffer.engine().threads(), |root| {
            // SAFETY: the handle is used inside the upload of `value` alone.
            let (part, root) = match unsafe { T::__row(value) } {
                Some(row) => self
                    .same_row(&row)?
                    .map_or((self.part.clone(), root), |part| (part, row.values)),
                None => (self.part.clone(), root),
            };
            part.update(root, |image, offset| {
                heap::trace(schema, image, offset, 1, &pools)
            })
        });
        sent.map(drop)
    }

    /// The elements of the row here, if it is as long as `row`.
    fn same_row(&self, row: &shape::Row) -> Result<Option<nestra_engine::Part>> {
        self.part.buffer().settle()?;
        let (address, len) = Reader::default().header(&self.part)?;
        match len == row.len && len > 0 {
            true => self.part.elsewhere(address, row.bytes()),
            false => Ok(None),
        }
    }
}

macro_rules! handle {
    ($Part:ident) => {
        impl<T> Deref for $Part<'_, T> {
            type Target = OnDevice<T>;

            fn deref(&self) -> &OnDevice<T> {
                &self.0
            }
        }

        impl<T: Nested> fmt::Debug for $Part<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($Part)).field(&self.0).finish()
            }
        }
    };
}

handle!(Part);
handle!(PartMut);

impl<T> DerefMut for PartMut<'_, T> {
    fn deref_mut(&mut self) -> &mut OnDevice<T> {
        &mut self.0
    }
}
