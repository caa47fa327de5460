//! Grouped products, and the layer of experts.

use bsgemm::*;

use crate::matrix::Matrix;
use crate::refusals::assert_invalid;

#[test]
fn the_three_grouped_products_gather_their_rows() -> Result<()> {
    let (x, w, dy) = (Matrix::integers([3, 4], 1), Matrix::integers([4, 5], 2), Matrix::integers([4, 5], 3));
    let groups = Groups { ends: View::new(&[0i64, 3], &[2])? };
    let both = [vec![f32::NAN; 20], w.data.clone()].concat();
    let (both, gather) = (View::new(&both, &[2, 4, 5])?, View::new(&[2, -1, 0, 1], &[4])?);
    let picks = Matrix::from_fn([4, 3], |row, source| f64::from(u8::from([2, 9, 0, 9][row] == source)));
    let in_group = Matrix::from_fn([4, 5], |row, col| if row < 3 { dy.at(row, col) } else { 0. });

    let y = Matrix::written([4, 5], |y| groups.forward(x.view(), both, y, Options::new().gather(gather)));
    assert_eq!(y, picks.times(&x).times(&w));
    let dx = Matrix::written([4, 4], |dx| groups.backward_input(dy.view(), both, dx, Options::new()));
    assert_eq!(dx, in_group.times(&w.transposed()));
    let mut dw = [f32::NAN; 40];
    let (out, options) = (ViewMut::new(&mut dw, &[2, 4, 5])?, Options::new().gather(gather));
    assert!(groups.query(Product::BackwardWeights, x.view(), dy.view(), &out, &options)?.kernel.starts_with("cpu"));
    groups.backward_weights(x.view(), dy.view(), out, options)?;
    assert_eq!(dw[..], [vec![0.; 20], picks.times(&x).transposed().times(&dy).data].concat());
    Ok(())
}

#[test]
fn the_layer_has_its_gradients() -> Result<()> {
    // y = weight * down * (gate * x) * (value * x) = 0.5 * 7 * (3 * 2) * (5 * 2), and the other choice is skipped.
    let layer = Experts {
        x: View::new(&[2.], &[1, 1])?,
        up: View::new(&[3., 5.], &[1, 2, 1])?,
        down: View::new(&[7.], &[1, 1, 1])?,
        choice: View::new(&[1, 0], &[1, 2])?,
        weights: View::new(&[f64::NAN, 0.5], &[1, 2])?,
    };
    let gated = || Options::new().gated(true);
    let (mut y, mut saved) = ([f64::NAN], [f64::NAN; 4]);
    let out = ViewMut::new(&mut y, &[1, 1])?;
    assert_invalid(layer.query_forward(&out, &Options::new()), "down.shape");
    assert_invalid(layer.query_forward(&out, &gated().up_scale(layer.x)), "up_scale");
    assert_invalid(layer.query_forward(&out, &gated().down_scale(layer.x)), "down_scale");
    layer.forward(out, gated().preactivation(ViewMut::new(&mut saved, &[2, 2])?))?;
    assert_eq!((y, saved), ([210.], [6., 10., 0., 0.]));

    let (mut dx, mut dup, mut ddown, mut dweights) = ([f64::NAN], [f64::NAN; 2], [f64::NAN], [f64::NAN; 2]);
    let gradients = ExpertsGradients {
        dx: Some(ViewMut::new(&mut dx, &[1, 1])?),
        dup: Some(ViewMut::new(&mut dup, &[1, 2, 1])?),
        ddown: Some(ViewMut::new(&mut ddown, &[1, 1, 1])?),
        dweights: Some(ViewMut::new(&mut dweights, &[1, 2])?),
    };
    let (dy, saved) = (View::new(&[1.], &[1, 1])?, View::new(&saved, &[2, 2])?);
    assert_eq!(layer.query_backward(dy, saved, &gradients, &gated())?.workspace_bytes, 0);
    layer.backward(dy, saved, gradients, gated())?;
    assert_eq!((dx, dup, ddown, dweights), ([210.], [70., 42.], [30.], [0., 420.]));
    Ok(())
}
