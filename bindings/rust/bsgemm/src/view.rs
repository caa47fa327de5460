//! Strided views. Every bound that makes the safe calls sound is checked here.

use std::{marker::PhantomData, ptr};

use crate::error::{check, narrow, Error, Result};
use crate::{sys, Bool, Device, Element};

const MAX_DIMS: usize = sys::BSGEMM_MAX_DIMS as usize;

/// A strided view that a call reads. It borrows its slice as `&[T]` does.
///
/// ```
/// # use bsgemm::View;
/// let data = [0f32; 6];
/// assert_eq!(View::new(&data, &[2, 3])?.transposed().shape(), [3, 2]);
/// assert!(View::strided(&data, 5, &[3], &[-2]).is_ok()); // Elements 5, 3 and 1.
/// assert!(View::strided(&data, 0, &[4], &[2]).is_err()); // Element 6 is past the end.
/// # Ok::<(), bsgemm::Error>(())
/// ```
///
/// It cannot outlive the slice:
///
/// ```compile_fail,E0505
/// let data = vec![0f32; 6];
/// let view = bsgemm::View::new(&data, &[6]).unwrap();
/// drop(data);
/// view.shape();
/// ```
#[derive(Clone, Copy, Debug)]
pub struct View<'a> {
    raw: sys::bsgemm_tensor,
    borrow: PhantomData<&'a [u8]>,
}

/// A strided view that a call writes. It borrows its slice as `&mut [T]` does, so it cannot also be an input:
///
/// ```compile_fail,E0502
/// # use bsgemm::{backward_bias, Options, View, ViewMut};
/// let mut data = [0f32; 4];
/// backward_bias(View::new(&data, &[4]).unwrap(), ViewMut::new(&mut data, &[4]).unwrap(), Options::new());
/// ```
///
/// A call refuses one whose strides make two of its elements the same.
#[derive(Debug)]
pub struct ViewMut<'a> {
    // Never handed out with the lifetime 'a, which would leave a reader beside the writer.
    view: View<'a>,
    borrow: PhantomData<&'a mut [u8]>,
}

// SAFETY: a view is a shared borrow of elements that are `Send` and `Sync`. `ViewMut` inherits both, rightly, as
// writing through one takes ownership of it.
unsafe impl Send for View<'_> {}
unsafe impl Sync for View<'_> {}

/// Row-major where there are no `strides`.
fn describe<T: Element>(
    data: *mut T,
    device: Device,
    shape: &[usize],
    strides: Option<&[isize]>,
) -> Result<sys::bsgemm_tensor> {
    if shape.len() > MAX_DIMS {
        return Err(Error::invalid(format!("shape is {shape:?}; expected at most {MAX_DIMS} dimensions")));
    }
    let mut extents = [0; MAX_DIMS];
    for (extent, &given) in extents.iter_mut().zip(shape) {
        *extent = narrow(given, "an extent")?;
    }
    let mut raw = sys::bsgemm_tensor::default();
    let ndim = shape.len() as i32;
    // SAFETY: it reads `ndim` extents, and only stores `data`.
    check(unsafe {
        sys::bsgemm_tensor_init(&mut raw, data.cast(), T::DTYPE as i32, device.number(), ndim, extents.as_ptr())
    })?;
    if let Some(strides) = strides {
        if strides.len() != shape.len() {
            return Err(Error::invalid(format!("strides are {strides:?}; expected one for each of {shape:?}")));
        }
        for (stride, &given) in raw.strides.iter_mut().zip(strides) {
            *stride = given as i64;
        }
    }
    Ok(raw)
}

impl<'a> View<'a> {
    /// A row-major view of the whole of `data`.
    pub fn new<T: Element>(data: &'a [T], shape: &[usize]) -> Result<Self> {
        Self::whole(data.as_ptr() as *mut T, data.len(), shape)
    }

    /// The same for an attention mask. `bool` is no [`Element`], since not every byte is one.
    pub fn from_bools(data: &'a [bool], shape: &[usize]) -> Result<Self> {
        Self::whole(data.as_ptr() as *mut Bool, data.len(), shape)
    }

    /// A view whose element `(0, ..., 0)` is `data[offset]`. Strides are in elements, and may be zero or negative.
    pub fn strided<T: Element>(data: &'a [T], offset: usize, shape: &[usize], strides: &[isize]) -> Result<Self> {
        Self::within(data.as_ptr() as *mut T, data.len(), offset, shape, strides)
    }

    /// A view of memory on any device.
    ///
    /// # Safety
    ///
    /// Every element must lie in memory of `device`, and stay allocated and unwritten during `'a`. A GPU call only
    /// queues work, so that must also hold after `'a`: until the stream has run every call that was given the view, and
    /// during each replay of a graph that captured one.
    pub unsafe fn from_raw_parts<T: Element>(
        data: *const T,
        device: Device,
        shape: &[usize],
        strides: &[isize],
    ) -> Result<Self> {
        describe(data as *mut T, device, shape, Some(strides)).map(Self::over)
    }

    /// The view with its last two dimensions swapped. With fewer than two, it is unchanged.
    #[must_use]
    pub fn transposed(mut self) -> Self {
        let ndim = self.raw.ndim as usize;
        if ndim >= 2 {
            self.raw.shape.swap(ndim - 2, ndim - 1);
            self.raw.strides.swap(ndim - 2, ndim - 1);
        }
        self
    }

    /// The extents.
    pub fn shape(&self) -> Vec<usize> {
        self.raw.shape[..self.raw.ndim as usize].iter().map(|&extent| extent as usize).collect()
    }

    pub(crate) fn raw(&self) -> &sys::bsgemm_tensor {
        &self.raw
    }

    pub(crate) fn over(raw: sys::bsgemm_tensor) -> Self {
        Self { raw, borrow: PhantomData }
    }

    fn whole<T: Element>(data: *mut T, len: usize, shape: &[usize]) -> Result<Self> {
        let raw = describe(data, Device::Cpu, shape, None)?;
        if shape.iter().try_fold(1, |count: usize, &extent| count.checked_mul(extent)) != Some(len) {
            return Err(Error::invalid(format!("shape is {shape:?}; expected it to hold the slice's {len} elements")));
        }
        Ok(Self::over(raw))
    }

    fn within<T: Element>(data: *mut T, len: usize, offset: usize, shape: &[usize], strides: &[isize]) -> Result<Self> {
        if shape.contains(&0) {
            return describe(ptr::null_mut::<T>(), Device::Cpu, shape, Some(strides)).map(Self::over);
        }
        let raw = describe(data.wrapping_add(offset), Device::Cpu, shape, Some(strides))?;
        // `describe` has limited the view to 8 extents below 2^31, so these sums fit.
        let reaches = shape.iter().zip(strides).map(|(&extent, &stride)| (extent as i128 - 1) * stride as i128);
        let first = offset as i128 + reaches.clone().filter(|&reach| reach < 0).sum::<i128>();
        let last = offset as i128 + reaches.filter(|&reach| reach > 0).sum::<i128>();
        if first < 0 || last >= len as i128 {
            return Err(Error::invalid(format!("the view spans elements {first} to {last}; the slice has {len}")));
        }
        Ok(Self::over(raw))
    }
}

impl<'a> ViewMut<'a> {
    /// As [`View::new`].
    pub fn new<T: Element>(data: &'a mut [T], shape: &[usize]) -> Result<Self> {
        View::whole(data.as_mut_ptr(), data.len(), shape).map(Self::over)
    }

    /// As [`View::strided`].
    pub fn strided<T: Element>(data: &'a mut [T], offset: usize, shape: &[usize], strides: &[isize]) -> Result<Self> {
        View::within(data.as_mut_ptr(), data.len(), offset, shape, strides).map(Self::over)
    }

    /// A view of memory on any device.
    ///
    /// # Safety
    ///
    /// As for [`View::from_raw_parts`]. For the same time, the elements must be writable, and nothing else may read or
    /// write them except GPU work that is ordered against the calls.
    pub unsafe fn from_raw_parts<T: Element>(
        data: *mut T,
        device: Device,
        shape: &[usize],
        strides: &[isize],
    ) -> Result<Self> {
        describe(data, device, shape, Some(strides)).map(View::over).map(Self::over)
    }

    /// As [`View::transposed`].
    #[must_use]
    pub fn transposed(self) -> Self {
        Self::over(self.view.transposed())
    }

    /// Lends the view to one call, and keeps it for later ones.
    pub fn reborrow(&mut self) -> ViewMut<'_> {
        ViewMut::over(self.view)
    }

    /// Lends the view for reading. It cannot be written meanwhile:
    ///
    /// ```compile_fail,E0502
    /// # use bsgemm::{backward_bias, Options, ViewMut};
    /// let mut data = [0f32; 4];
    /// let mut view = ViewMut::new(&mut data, &[4]).unwrap();
    /// backward_bias(view.as_view(), view.reborrow(), Options::new());
    /// ```
    pub fn as_view(&self) -> View<'_> {
        self.view
    }

    pub(crate) fn raw(&self) -> &sys::bsgemm_tensor {
        &self.view.raw
    }

    fn over(view: View<'a>) -> Self {
        Self { view, borrow: PhantomData }
    }
}
