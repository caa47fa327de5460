//! The checkpoint reader, on a file that release 1.0 wrote.

use bsgemm::*;

use crate::refusals::assert_invalid;

const FORMAT_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../python/tests/pytorch/version_1.safetensors");

#[test]
fn format_1_gives_its_layers_numbers() -> Result<()> {
    let checkpoint = Checkpoint::open(FORMAT_1)?;
    assert_eq!(checkpoint.names(), ["0", "1"]);
    for (name, expected) in [("0", vec![601., 802., 1003., 25.]), ("1", vec![31., 42., 3250.])] {
        let layer = checkpoint.layer(name)?;
        let [rows, cols] = layer.plan.desc().shape;
        let (x, mut y) = (View::new(&[1f32, 10., 100., 1000.][..rows], &[rows])?, vec![f32::NAN; cols]);
        assert_invalid(
            layer.plan.forward(x, layer.weight, ViewMut::new(&mut y, &[cols])?, layer.options()),
            "activation",
        );
        let options = layer.options().activation(Activation::None);
        layer.plan.forward(x, layer.weight, ViewMut::new(&mut y, &[cols])?, options)?;
        assert_eq!(y, expected);
    }
    assert_invalid(checkpoint.layer("2"), "name is '2'");
    assert_invalid(Checkpoint::open("/no/such/file"), "No such file");
    Ok(())
}
