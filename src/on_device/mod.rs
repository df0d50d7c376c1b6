//! The handle to an uploaded value.

mod layouts;
mod part;
mod path;
mod reader;

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use nestra_backend::error;
use nestra_engine::{Buffer, Engine, Resident};
use tracing::field::Empty;

pub use self::layouts::Matrix;
use self::part::Place;
pub use self::part::{Part, PartMut};
use crate::inspect::{Footprint, locate};
use crate::kernel::Bindings;
use crate::shape::schema::Schema;
use crate::shape::{self, Origin, Pools, short_name};
use crate::spans::{span, timed};
use crate::{Nested, Result, heap};

/// A `T` in device memory, made by [`Device::upload`](crate::Device::upload).
///
/// Dropping it frees the memory once the launches queued so far have ended.
pub struct OnDevice<T> {
    home: Home,
    pools: Pools,
    bindings: Arc<Bindings>,
    last_path: Mutex<reader::Memory>,
    /// Counts the times that it was borrowed mutably, each of which ends its earlier parts.
    borrows: Arc<AtomicU64>,
    value: PhantomData<fn() -> T>,
}

enum Home {
    Whole(Resident),
    Part(Place),
}

impl<T: Nested> OnDevice<T> {
    pub(crate) fn upload(engine: &Arc<Engine>, value: &T) -> Result<Self> {
        let span = span!(DEBUG, "upload", value = Self::name(), bytes = Empty);
        let (resident, pools) = timed(span, |span| {
            shape::upload(value, engine.threads(), |root| {
                Resident::upload(engine, root)
            })
            .inspect(|(resident, _)| _ = span.record("bytes", resident.bytes()))
            .map_err(|error| engine.explain(error))
        })?;
        describe::<T>(resident.buffer(), &pools);
        Ok(Self {
            home: Home::Whole(resident),
            pools,
            bindings: Arc::default(),
            last_path: Mutex::default(),
            borrows: Arc::default(),
            value: PhantomData,
        })
    }

    /// Waits for queued launches, then builds the value as it is now.
    ///
    /// Every pointer, length, tag, `bool`, `char` and string is checked. One that a kernel has made
    /// invalid is an error with the path to it. Of the launches on a [`Stream`](crate::Stream), it
    /// waits only for those that use this value.
    pub fn download(&self) -> Result<T> {
        self.downloading(|origin| shape::download_new(origin, &self.pools))
    }

    /// Like [`download`](Self::download), but overwrites `value` and reuses its allocations,
    /// which is several times faster. Shared values and the entries of maps are built anew.
    ///
    /// `value` may have any shape. After an error it is valid, but may be partly overwritten.
    pub fn download_into(&self, value: &mut T) -> Result<()> {
        self.downloading(|origin| shape::download(origin, &self.pools, value))
    }

    fn downloading<R>(&self, work: impl FnOnce(Origin<'_>) -> Result<R>) -> Result<R> {
        let span = span!(
            DEBUG,
            "download",
            value = Self::name(),
            bytes = self.bytes()
        );
        timed(span, |_| work(self.origin()?))
    }

    /// Replaces the value on the device. Launches queued before still see the old one.
    ///
    /// If `value` has the same shape as the last upload, every device address stays the same.
    /// A [`Symbol`](crate::Symbol) that holds this value gets the new one. If memory runs out,
    /// the old value stays.
    pub fn update(&mut self, value: &T) -> Result<()> {
        let span = span!(DEBUG, "update", value = Self::name(), bytes = Empty);
        timed(span, |span| {
            let replaced = self.replace(value);
            span.record("bytes", self.bytes());
            replaced.map_err(|error| self.buffer().engine().explain(error))
        })
    }

    fn replace(&mut self, value: &T) -> Result<()> {
        self.end_parts();
        let before = self.buffer().clone();
        match &mut self.home {
            Home::Whole(resident) => {
                let threads = before.engine().threads();
                ((), self.pools) = shape::upload(value, threads, |root| resident.update(root))?;
                describe::<T>(resident.buffer(), &self.pools);
            }
            Home::Part(place) => place.update(value)?,
        }
        self.bindings.renew(&before, self.buffer())
    }

    /// The device memory that the last upload took, in bytes. For a part, it is the size of the `T`
    /// alone.
    pub fn bytes(&self) -> usize {
        match &self.home {
            Home::Whole(resident) => resident.bytes(),
            Home::Part(place) => place.part.bytes(),
        }
    }

    /// Waits for queued launches, and tells where the value's bytes go, field by field.
    ///
    /// ```
    /// # let device = nestra::Device::auto()?;
    /// let rows = device.upload(&vec![vec![0f32; 100], vec![0.0; 28]])?;
    /// let footprint = rows.footprint()?;
    /// println!("{footprint}");
    /// let numbers = &footprint.fields()[2];
    /// assert_eq!((&*numbers.path, numbers.bytes), ("Vec<Vec<f32>>[][]", 512));
    /// # Ok::<(), nestra::Error>(())
    /// ```
    pub fn footprint(&self) -> Result<Footprint> {
        let buffer = self.buffer_on(self.buffer().engine())?;
        buffer.wait()?;
        let (name, own_bytes) = match &self.home {
            Home::Whole(resident) => (Self::name(), resident.bytes()),
            Home::Part(place) => (place.name.to_string(), 0),
        };
        let image = buffer.whole_image()?;
        let root = image.offset(self.address(), T::__FORM.element.size);
        let footprint =
            root.map(|at| Footprint::of(Schema::of::<T>(), &image, name, at, own_bytes));
        image.check()?;
        footprint.ok_or_else(|| error!(InvalidData, "the part is no longer in its value"))
    }

    /// The device address of the `T`. It holds until an [`update`](Self::update) to another shape.
    ///
    /// nestra does not wait for other code that uses it, unless that code is queued inside
    /// [`Stream::lend`](crate::Stream::lend).
    #[inline]
    pub fn address(&self) -> u64 {
        match &self.home {
            Home::Whole(resident) => resident.buffer().address(),
            Home::Part(place) => place.part.address(),
        }
    }

    fn name() -> String {
        short_name(type_name::<T>())
    }

    fn origin(&self) -> Result<Origin<'_>> {
        match &self.home {
            Home::Whole(resident) => Ok(Origin::Whole(resident)),
            Home::Part(place) => place.origin::<T>(),
        }
    }

    #[inline]
    fn buffer(&self) -> &Arc<Buffer> {
        match &self.home {
            Home::Whole(resident) => resident.buffer(),
            Home::Part(place) => place.part.buffer(),
        }
    }

    /// The symbols that hold the value. A part can be in none, since an update may move it.
    pub(crate) fn bindings(&self) -> Result<&Bindings> {
        match &self.home {
            Home::Whole(_) => Ok(&self.bindings),
            Home::Part(Place { name, .. }) => Err(error!(
                InvalidArgument,
                "a symbol takes a whole upload, and `{name}` is a part of one"
            )),
        }
    }

    /// The whole value's memory, if it is on `engine` and fit for use.
    #[inline]
    pub(crate) fn buffer_on(&self, engine: &Arc<Engine>) -> Result<&Arc<Buffer>> {
        let buffer = self.buffer();
        if !Arc::ptr_eq(buffer.engine(), engine) {
            return Err(wrong_device(type_name::<T>(), buffer.engine(), engine));
        }
        if let Home::Part(place) = &self.home {
            place.check()?;
        }
        buffer.health().check().map(|()| buffer)
    }
}

/// Tells the memory of a whole upload what it holds.
fn describe<T: Nested>(buffer: &Buffer, pools: &Pools) {
    heap::describe::<T>(buffer, 1, pools);
    buffer.set_locator(Box::new(locate::<T>));
}

#[cold]
pub(crate) fn wrong_device(rust_name: &str, own: &Engine, other: &Engine) -> crate::Error {
    error!(
        WrongDevice,
        "this `{}` belongs to another `Device` ({}) than the one it is used on ({})",
        short_name(rust_name),
        own.backend().info().name,
        other.backend().info().name
    )
}

impl<T: Nested> fmt::Debug for OnDevice<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, bytes, address) = (Self::name(), self.bytes(), self.address());
        write!(f, "OnDevice<{name}>({bytes} bytes at {address:#x})")
    }
}
