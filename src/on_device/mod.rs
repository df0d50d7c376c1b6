//! The handle to an uploaded value, and to its parts.
//!
//! These are typed wrappers around the engine's `Resident` and `Part`. This folder may use `shape`.

mod copies;
mod layouts;
mod part;
mod place;

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use nestra_backend::error;
use nestra_engine::resident::{Options, Resident, Storage};
use nestra_engine::traverse::Footprint;
use nestra_engine::{Engine, format};
use nestra_kernel::spans::timed;
use nestra_kernel::{Bindings, span};
use tracing::field::Empty;

pub use self::layouts::Matrix;
pub use self::part::{Part, PartMut};
use self::place::Place;
use crate::Result;
use crate::shape::type_info::TypeInfo;
use crate::shape::{
    self, AsHost, AsHostMut, DeviceSide, DownloadSource, History, Nested, Overwritable, SourceRoot,
    UploadSettings, Uploadable, short_name,
};

/// A `T` in device memory, made by [`Device::upload`](crate::Device::upload).
///
/// Dropping the handle frees the memory once the launches queued so far have ended.
pub struct OnDevice<T> {
    referent: Referent,
    /// The type of the whole upload.
    whole: &'static TypeInfo,
    bindings: Arc<Bindings>,
    /// Which origin tag each of the host's structs has.
    history: Arc<History>,
    /// Counts the mutable borrows of the handle. A part that was taken before the latest one is
    /// refused, because its memory may be gone.
    borrows: Arc<AtomicU64>,
    value: PhantomData<fn() -> T>,
}

/// What a handle stands for.
enum Referent {
    Whole(Resident),
    Part(Place),
}

impl<T: Nested> OnDevice<T> {
    pub(crate) fn upload(
        engine: &Arc<Engine>,
        value: &(impl Uploadable<Owned = T> + ?Sized),
    ) -> Result<Self> {
        let history = Arc::default();
        let span = span!(DEBUG, "upload", value = Self::name(), bytes = Empty);
        let resident = timed(span, |span| {
            let settings = Self::upload_settings(engine, &history, true)?;
            value
                .__lend(|value| send(engine, value, settings))
                .inspect(|resident| _ = span.record("bytes", resident.bytes()))
                .map_err(|error| engine.explain(error))
        })?;
        Self::whole(resident).map(|this| Self { history, ..this })
    }

    /// Makes the handle for `resident`, which holds a `T`.
    pub(crate) fn whole(resident: Resident) -> Result<Self> {
        Ok(Self {
            referent: Referent::Whole(resident),
            whole: TypeInfo::of::<T>()?,
            bindings: Arc::default(),
            history: Arc::default(),
            borrows: Arc::default(),
            value: PhantomData,
        })
    }

    fn upload_settings<'a>(
        engine: &Engine,
        history: &'a History,
        is_whole: bool,
    ) -> Result<UploadSettings<'a>> {
        let (info, threads) = (TypeInfo::of::<T>()?, engine.transfers().threads());
        Ok(UploadSettings {
            info,
            history,
            is_whole,
            threads,
        })
    }

    /// Waits for queued launches, then builds the value as it is now.
    ///
    /// Every pointer, length, tag, `bool`, `char` and string is checked. One that a kernel has made
    /// invalid is an error with the path to it. Of the launches on a [`Stream`](crate::Stream), it
    /// waits only for those that use this value.
    pub fn download(&self) -> Result<T> {
        self.downloading(shape::download_new)
    }

    /// Like [`download`](Self::download), but overwrites `host` and reuses its allocations, which
    /// is several times faster. Shared values are overwritten in place, and `skip` fields stay with
    /// their structs.
    ///
    /// `host` may have any shape, except that a slice must have the length of the `Vec` on the
    /// device. After an error `host` is untouched, unless the message says that it has been
    /// overwritten.
    pub fn download_into<How>(&self, host: &mut (impl AsHostMut<T, How> + ?Sized)) -> Result<()> {
        let value = host.__host_mut();
        if let Some(len) = value.fixed_len() {
            self.check_len(len)?;
        }
        shape::lend_mut(value, |value| {
            self.downloading(|from| shape::download(from, value))
        })
    }

    /// Fails unless the value, which is a list, has the length `len`.
    fn check_len(&self, len: usize) -> Result<()> {
        let part = self.place()?.part;
        match format::header(&part.read()?).1 {
            found if found == len => Ok(()),
            found => Err(error!(
                InvalidArgument,
                "cannot download `{}` into a slice of {len} elements, since it has {found}; download into a \
                 `Vec`, which can change its length",
                part.path()
            )),
        }
    }

    fn downloading<R>(&self, work: impl FnOnce(DownloadSource<'_>) -> Result<R>) -> Result<R> {
        let span = span!(
            DEBUG,
            "download",
            value = Self::name(),
            bytes = self.bytes()
        );
        timed(span, |_| {
            let (device, whole) = match &self.referent {
                Referent::Whole(resident) => (DeviceSide::Whole(resident), resident.ty()),
                Referent::Part(place) => (place.device_side::<T>()?, place.part.whole()),
            };
            work(DownloadSource {
                device,
                pools: shape::pools_of(whole, self.whole),
                info: TypeInfo::of::<T>()?,
                history: &self.history,
            })
        })
    }

    /// Replaces the value on the device with `host`. Launches queued before still see the old
    /// value.
    ///
    /// If `host` has the same shape as the last upload, every device address stays the same,
    /// unless a kernel has moved some of the old value into another upload.
    /// A [`Symbol`](crate::Symbol) that holds this value gets the new one. If memory runs out,
    /// the old value stays. A `Vec` can be updated from a slice, and a `String` from a `str`.
    pub fn update<How>(&mut self, host: &(impl AsHost<T, How> + ?Sized)) -> Result<()> {
        let span = span!(DEBUG, "update", value = Self::name(), bytes = Empty);
        timed(span, |span| {
            let replaced = host.__host().__lend(|value| self.replace(value));
            span.record("bytes", self.bytes());
            replaced.map_err(|error| self.storage().engine().explain(error))
        })
    }

    fn replace(&mut self, value: &dyn SourceRoot) -> Result<()> {
        self.end_parts();
        let before = self.storage().clone();
        let settings = Self::upload_settings(
            before.engine(),
            &self.history,
            matches!(self.referent, Referent::Whole(_)),
        )?;
        match &mut self.referent {
            Referent::Whole(resident) => {
                shape::upload(value, settings, &mut |value| resident.update(&value))?
            }
            Referent::Part(place) => place.update(value, settings)?,
        }
        self.bindings.renew(&before, self.storage())
    }

    /// The size on the device at the last upload or update of the whole value, in bytes. For a part, it
    /// is the size of the `T` alone.
    pub fn bytes(&self) -> usize {
        match &self.referent {
            Referent::Whole(resident) => resident.bytes(),
            Referent::Part(place) => place.part.bytes(),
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
        match &self.referent {
            Referent::Whole(resident) => resident.footprint(),
            Referent::Part(place) => place.check().and_then(|()| place.part.footprint()),
        }
    }

    /// The device address of the `T`, which is valid until an [`update`](Self::update) to another
    /// shape.
    ///
    /// nestra does not wait for other code that uses the address, unless that code is queued inside
    /// [`Stream::lend`](crate::Stream::lend).
    #[inline]
    pub fn address(&self) -> u64 {
        match &self.referent {
            Referent::Whole(resident) => resident.storage().address(),
            Referent::Part(place) => place.part.address(),
        }
    }

    fn name() -> String {
        short_name(type_name::<T>())
    }

    #[inline]
    pub(crate) fn storage(&self) -> &Arc<Storage> {
        match &self.referent {
            Referent::Whole(resident) => resident.storage(),
            Referent::Part(place) => place.part.storage(),
        }
    }

    /// The symbols that hold the value. A part can be in none, since an update may move it.
    pub(crate) fn bindings(&self) -> Result<&Bindings> {
        match &self.referent {
            Referent::Whole(_) => Ok(&self.bindings),
            Referent::Part(place) => Err(error!(
                InvalidArgument,
                "a symbol takes a whole upload, and `{}` is a part of one",
                place.part.path()
            )),
        }
    }

    /// The whole value's memory, if it is on `engine` and fit for use.
    #[inline]
    pub(crate) fn storage_on(&self, engine: &Arc<Engine>) -> Result<&Arc<Storage>> {
        let storage = self.storage();
        if !Arc::ptr_eq(storage.engine(), engine) {
            return Err(wrong_device(type_name::<T>(), storage.engine(), engine));
        }
        if let Referent::Part(place) = &self.referent {
            place.check()?;
        }
        storage.poison_state().check().map(|()| storage)
    }
}

/// Uploads `value` into new memory.
fn send(
    engine: &Arc<Engine>,
    value: &dyn SourceRoot,
    settings: UploadSettings<'_>,
) -> Result<Resident> {
    let mut sent = None;
    shape::upload(value, settings, &mut |value| {
        sent = Some(Resident::upload(engine, &value, Options::default())?);
        Ok(())
    })?;
    Ok(sent.expect("the value has been sent"))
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
