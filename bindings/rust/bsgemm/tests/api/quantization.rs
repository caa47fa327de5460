//! 8-bit operands and their scales.

use bsgemm::*;

use crate::refusals::assert_invalid;

const FORMAT_2: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../python/tests/pytorch/version_2.safetensors");

/// Every number is the type's largest, or 0, times a scale that it holds exactly.
fn multiply<T: Element + Default>(largest: f32) -> Result<()> {
    let plan = Plan::new(&PlanDesc::new([2, 3], [2, 2], DType::F32), &[true, false])?;
    let (w, x) = ([2., 0., -2., 0.5].map(|w| w * largest), [3., 0., -1., 1.].map(|x| x * largest));
    let (mut w8, mut x8, mut w_scale, mut x_scale) = ([T::default(); 4], [T::default(); 4], [0f32; 3], [0f32; 2]);
    let (values, scales) = (ViewMut::new(&mut w8, &[1, 2, 2])?, ViewMut::new(&mut w_scale, &[3])?);
    plan.quantize(View::new(&w, &[1, 2, 2])?, values, Some(scales), Options::new())?;
    let (values, scales) = (ViewMut::new(&mut x8, &[2, 2])?, ViewMut::new(&mut x_scale, &[2])?);
    quantize(View::new(&x, &[2, 2])?, values, Some(scales), Options::new())?;
    assert_eq!((w_scale, x_scale), ([2., 0.5, 1.], [3., 1.]));

    let (x8, w8, mut y) = (View::new(&x8, &[2, 2])?, View::new(&w8, &[1, 2, 2])?, [f32::NAN; 6]);
    assert_invalid(plan.forward(x8, w8, ViewMut::new(&mut y, &[2, 3])?, Options::new()), "x_scale");
    let options = Options::new().x_scale(View::new(&x_scale, &[2])?).w_scale(View::new(&w_scale, &[3])?);
    plan.forward(x8, w8, ViewMut::new(&mut y, &[2, 3])?, options)?;
    assert_eq!(y, [6., 0., 0., -4., 0.5, 0.].map(|y| y * largest * largest));
    Ok(())
}

#[test]
fn every_type_multiplies() -> Result<()> {
    multiply::<i8>(127.)?;
    multiply::<F8E4M3>(448.)?;
    multiply::<F8E5M2>(57344.)
}

#[test]
fn format_2_gives_its_layers_numbers() -> Result<()> {
    let checkpoint = Checkpoint::open(FORMAT_2)?;
    let (layer, mut y) = (checkpoint.layer("0")?, [f32::NAN; 4]);
    let x = View::new(&[1f32, 10., 100.], &[3])?;
    layer.plan.forward(x, layer.weight, ViewMut::new(&mut y, &[4])?, layer.options())?;
    assert_eq!(y, [151., 402., -1497., 25.]);
    assert_eq!((layer.weight_dtype, layer.input_dtype), (DType::I8, DType::F32));
    assert_eq!(checkpoint.layer("1")?.input_dtype, DType::F8E4M3);
    Ok(())
}
