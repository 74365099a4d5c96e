<robot name="arm"><link name="0"/><link name="1"/><joint name="shoulder" type="revolute"><axis xyz="0 0 1"/>
        <parent link="0"/><child link="1"/><origin xyz="0.0 0 0"/>
        <limit lower="-4" upper="4" effort="1" velocity="1"/></joint><link name="2"/><joint name="elbow" type="revolute"><axis xyz="0 0 1"/>
        <parent link="1"/><child link="2"/><origin xyz="0.3 0 0"/>
        <limit lower="-4" upper="4" effort="1" velocity="1"/></joint><link name="3"/><joint name="wrist" type="revolute"><axis xyz="0 0 1"/>
        <parent link="2"/><child link="3"/><origin xyz="0.3 0 0"/>
        <limit lower="-4" upper="4" effort="1" velocity="1"/></joint></robot>