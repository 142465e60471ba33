//! Device memory, and host arrays on their way to it and back.

use faltung_core::{Border, DType, Error, Filter, Layout, Method, Problem, Shape};
use faltung_testkit::{Arrangement, Case, Weights};

use super::{REAL, check_from_host, devices, small_target};
use crate::{Arch, DeviceView, DeviceViewMut, Gpu};

fn difference() -> Weights {
    Weights::Dense { columns: 1, weights: vec![1.0, 0.0, -0.5] }
}

#[test]
fn every_arrangement_comes_back_as_it_went() {
    for (i, arrangement) in Arrangement::ALL.into_iter().enumerate() {
        let case =
            Case::new(DType::I16, Shape::new(9, 14).channels(3).planes(2), Weights::mean(1, 1));
        for gpu in devices(i) {
            Case { input: (DType::I16, arrangement), ..case.clone() }.check(
                |filter, input, output| {
                    let back = gpu.upload(input.view())?.download()?;
                    gpu.cpu
                        .plan(Problem::new(filter, back.layout(), output.layout)?)?
                        .run(back.view(), output.view_mut())
                },
            );
        }
    }
}

#[test]
fn host_arrays_of_many_pieces_have_no_seams() {
    let tall = (Shape::new(2300, 1500), Border::Wrap);
    let stacked = (Shape::new(100, 500).planes(45), Border::Symmetric);
    let unchecked = Gpu::vm(small_target(Arch::Sm80), false);
    for (shape, border) in [tall, stacked] {
        let case = Case { border: (border, border), ..Case::new(DType::F64, shape, difference()) };
        [&unchecked].into_iter().chain(&*REAL).for_each(|gpu| check_from_host(gpu, &case));
    }
}

#[test]
fn an_output_may_be_its_input() {
    for gpu in devices(1) {
        Case::new(DType::F32, Shape::new(90, 140), difference()).check(|filter, input, output| {
            let image = gpu.upload(input.view())?;
            let (address, layout) = (image.address(), image.layout());
            // SAFETY: both views are the image, which outlives the download.
            let (from, to) = unsafe {
                (DeviceView::from_raw(address, layout), DeviceViewMut::from_raw(address, layout))
            };
            gpu.plan(Problem::new(filter, layout, layout)?)?.run_on_device(from, to)?;
            output.buffer.as_mut_slice::<f32>()?.copy_from_slice(image.download()?.as_slice()?);
            Ok(())
        });
    }
}

#[test]
fn too_much_memory_is_an_error_that_the_next_call_survives() {
    let huge = Layout::interleaved(DType::F64, Shape::new(1 << 20, 1 << 20)).unwrap();
    for gpu in devices(2) {
        assert!(matches!(gpu.allocate(huge), Err(Error::OutOfMemory(_))));
        check_from_host(gpu, &Case::new(DType::F32, Shape::new(9, 9), difference()));
    }
}

#[test]
fn an_array_of_another_device_or_shape_is_refused() {
    let layout = |width| Layout::interleaved(DType::U8, Shape::new(4, width)).unwrap();
    let (gpu, other) = (&devices(0)[0], &devices(1)[0]);
    let plan = gpu.plan(Problem::new(&Filter::copy(), layout(4), layout(4)).unwrap()).unwrap();
    let mut output = gpu.allocate(layout(4)).unwrap();
    for (input, cause) in
        [(other.allocate(layout(4)), "another device"), (gpu.allocate(layout(5)), "4x5")]
    {
        let error = plan.run_on_device(input.unwrap().view(), output.view_mut()).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

/// Such an image is widened on its way to the device.
#[test]
fn a_host_array_may_have_a_constant_that_its_type_cannot_hold() {
    let sizes = [(1, 3, 2), (3, 3, 1), (5, 5, 2), (20, 31, 1)];
    for (i, (rows, columns, stride)) in sizes.into_iter().enumerate() {
        let case = Case {
            border: (Border::Constant, Border::Constant),
            cval: -1.0,
            stride: (stride, stride),
            method: Method::Box,
            ..Case::new(DType::U8, Shape::new(40, 48), Weights::mean(rows, columns))
        };
        devices(i).iter().for_each(|gpu| check_from_host(gpu, &case));
    }
}
