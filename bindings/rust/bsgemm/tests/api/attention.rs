//! Attention, its gradients and the choice of its blocks.

use bsgemm::*;

use crate::matrix::{Matrix, MASK};
use crate::refusals::assert_invalid;

fn head(matrix: &Matrix, [rows, cols]: [usize; 2]) -> View<'_> {
    View::new(&matrix.data, &[1, 1, rows, cols]).unwrap()
}

fn assert_near(found: &[f32], expected: &Matrix) {
    assert_eq!(found.len(), expected.data.len());
    assert!(found.iter().zip(&expected.data).all(|(a, b)| (a - b).abs() < 1e-4), "{found:?} is not {expected:?}");
}

#[test]
fn both_passes_follow_a_mask_and_a_window() -> Result<()> {
    let (q, dout) = (Matrix::integers([7, 4], 1), Matrix::integers([7, 4], 2));
    let (k, v) = (Matrix::integers([8, 4], 3), Matrix::integers([8, 4], 4));
    let scores = q.times(&k.transposed());
    let weights = Matrix::from_fn([7, 8], |i, j| if j + 2 < i { 0. } else { (scores.at(i, j) / 4.).exp() });
    let weights = weights.masked(&MASK, [2, 3]);
    let totals = weights.times(&Matrix::filled([8, 1], 1.));
    let p = Matrix::from_fn([7, 8], |i, j| weights.at(i, j) / totals.at(i, 0).max(1e-300));
    let (dp, delta) = (dout.times(&v.transposed()), dout.times(&p.times(&v).transposed()));
    let ds = Matrix::from_fn([7, 8], |i, j| p.at(i, j) * (dp.at(i, j) - delta.at(i, i)) / 4.);

    let attention = Attention::new().block([2, 3]).mask(View::from_bools(&MASK, &[4, 3])?);
    let attention = attention.scale(0.25).window(Some(3), None);
    let inputs = [head(&q, [7, 4]), head(&k, [8, 4]), head(&v, [8, 4])];
    let (mut out, mut lse) = ([f32::NAN; 28], [f32::NAN; 7]);
    let (mut out_view, mut lse_view) = (ViewMut::new(&mut out, &[1, 1, 7, 4])?, ViewMut::new(&mut lse, &[1, 1, 7])?);
    assert!(attention.query_forward(inputs, &out_view, None)?.kernel.starts_with("cpu"));
    assert_invalid(attention.block([0, 3]).forward(inputs, out_view.reborrow(), None), "block");
    assert_invalid(attention.block([3, 3]).forward(inputs, out_view.reborrow(), None), "options.mask");
    attention.forward(inputs, out_view.reborrow(), Some(lse_view.reborrow()))?;

    let upstream = Upstream { out: out_view.as_view(), lse: lse_view.as_view(), dout: head(&dout, [7, 4]), dlse: None };
    let mut results = [28, 32, 32].map(|count| vec![f32::NAN; count]);
    let [dq, dk, dv] = &mut results;
    let gradients = [(dq, 7), (dk, 8), (dv, 8)].map(|(data, rows)| ViewMut::new(data, &[1, 1, rows, 4]).unwrap());
    assert_eq!(attention.query_backward(inputs, upstream, &gradients)?.workspace_bytes, 0);
    attention.backward(inputs, upstream, gradients)?;
    assert_near(&out, &p.times(&v));
    for (found, expected) in results.iter().zip([ds.times(&k), ds.transposed().times(&q), p.transposed().times(&dout)])
    {
        assert_near(found, &expected);
    }
    Ok(())
}

#[test]
fn blocks_are_chosen_from_a_paged_cache() -> Result<()> {
    let (q, pages) = (View::new(&[1f32], &[1, 1, 1, 1])?, View::new(&[2f32, 0., 9., 0., 3., 1.], &[2, 1, 3, 1])?);
    let attention = Attention::new().block([1, 1]).causal(true);
    let attention = attention.page_table(View::new(&[1, 0], &[1, 2])?).lengths(View::new(&[5i64], &[1])?);
    let select = |selection| -> Result<_> {
        let (mut indices, mut count) = ([9; 4], [9]);
        let lists = ViewMut::new(&mut indices, &[1, 1, 1, 4])?;
        attention.query_select_blocks([q, pages], selection, &lists, None)?;
        attention.select_blocks([q, pages], selection, lists, Some(ViewMut::new(&mut count, &[1, 1, 1])?))?;
        Ok((indices, count))
    };
    assert_eq!(select(Selection::mass(0.6))?, ([0, 1, 4, -1], [3]));
    assert_eq!(select(Selection::density(0.1).nearby(2))?, ([0, 2, 3, 4], [4]));
    assert_invalid(select(Selection::density(0.)), "selection");
    Ok(())
}
