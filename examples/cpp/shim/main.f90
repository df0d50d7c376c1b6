! Calls the shim from Fortran. The two types have the layout of the structs in shim.h.
program scale_table
    use iso_c_binding
    implicit none

    type, bind(c) :: row
        type(c_ptr) :: values
        integer(c_int) :: count
    end type
    type, bind(c) :: table
        type(c_ptr) :: rows
        integer(c_int) :: count
    end type

    interface
        type(c_ptr) function table_upload(host) bind(c)
            import
            type(table), intent(in) :: host
        end function
        subroutine table_scale(device, factor) bind(c)
            import
            type(c_ptr), value :: device
            real(c_float), value :: factor
        end subroutine
        integer(c_int) function table_finish(device, host) bind(c)
            import
            type(c_ptr), value :: device
            type(table), intent(inout) :: host
        end function
    end interface

    real(c_float), target :: a(2) = [1, 2], b(1) = [3]
    type(row), target :: rows(2)
    type(table) :: host
    type(c_ptr) :: device

    rows = [row(c_loc(a), 2), row(c_loc(b), 1)]
    host = table(c_loc(rows), 2)
    device = table_upload(host)
    if (.not. c_associated(device)) error stop
    call table_scale(device, 10.0_c_float)
    if (table_finish(device, host) /= 0) error stop
    print *, a, b
    if (a(2) /= 20 .or. b(1) /= 30) error stop
end program
